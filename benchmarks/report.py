"""Results as Markdown tables, saved after every row."""

import json
import os
import platform
import re
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.measuring import Sample
from benchmarks.workloads import MB

MACHINE = "machine"

_HEADER = "| What | Measured | Against | Ratio | Target | Met |\n|---|---|---|--:|---|---|\n"
_TARGET_COLUMNS = re.compile(r"([^|\n]*\|){2}$", re.MULTILINE)
_LIBRARIES = ("pyarrow", "botocore", "pulsar-client")


@dataclass(frozen=True)
class Row:
    what: str  # unique within its section
    measured: str
    against: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None  # None: there is no target

    def __str__(self) -> str:
        verdict = {None: "", True: "yes", False: "**no**"}[self.met]
        return f"| {' | '.join([*astuple(self)[:-1], verdict])} |"


def compare(
    what: str, ours: Sample, baseline: str, theirs: Sample, at_least: float | None = None
) -> Row:
    """The ratio of two steady rates."""
    ratio = ours.rate / theirs.rate
    row = (what, format_rate(ours), f"{baseline}: {format_rate(theirs)}", f"{ratio:.2f}")
    return Row(*row) if at_least is None else Row(*row, f"≥ {at_least:g}", ratio >= at_least)


def format_rate(sample: Sample) -> str:
    """Messages a second, to three digits, with the start-up in brackets."""
    return f"{float(f'{sample.rate:.3g}'):,.0f}/s ({sample.startup:.2f} s)"


def format_megabytes(size: float) -> str:
    return f"{size / MB:,.0f} MB"


def describe_machine(pulsar_version: str) -> str:
    processor, cpuinfo = platform.processor(), Path("/proc/cpuinfo")
    if cpuinfo.exists() and (model := re.search(r"model name\s*: (.+)", cpuinfo.read_text())):
        processor = model[1]
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{os.cpu_count()} cores ({processor}) and {psutil.virtual_memory().total / 2**30:.0f} GiB "
        f"of memory, shared by the broker, its bookie, MinIO and what is measured.\n"
        f"{platform.system()}, Pulsar {pulsar_version}, Python {platform.python_version()}, "
        f"{libraries}.\n"
    )


class Results:
    """Kept in `folder` from one run to the next, so that sections can be run one at a time."""

    def __init__(self, folder: Path, machine: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.page = folder / "results.md"
        self._file = folder / "results.json"
        self._machine = machine
        self._sections: dict[str, dict[str, str]] = {}
        if self._file.exists():
            self._sections = json.loads(self._file.read_text())

    def forget(self, section: str) -> None:
        self._sections[section] = {}

    def add(self, section: str, row: Row) -> None:
        self._sections.setdefault(section, {})[row.what] = str(row)
        self._file.write_text(json.dumps(self._sections, indent=1))
        self.page.write_text("\n".join(f"## {name}\n\n{text}" for name, text in self._blocks()))

    def update(self, page: Path) -> None:
        """Rewrite what is between `<!-- bench:SECTION -->` and `<!-- /bench -->`.

        Targets are for those who change the code, so their two columns are left out.
        """
        old = new = page.read_text()
        for name, text in self._blocks():
            start = f"<!-- bench:{name} -->\n"
            before, found, rest = new.partition(start)
            if found:
                new = (
                    before
                    + start
                    + _TARGET_COLUMNS.sub("", text)
                    + rest[rest.index("<!-- /bench -->") :]
                )
        if new != old:
            page.write_text(new)

    def _blocks(self) -> list[tuple[str, str]]:
        tables = [
            (name, _HEADER + "".join(f"{line}\n" for line in rows.values()))
            for name, rows in self._sections.items()
            if rows
        ]
        return [(MACHINE, self._machine), *tables]
