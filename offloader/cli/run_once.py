"""One run of `offloader run`, and what it prints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from offloader.catalog.identity import GenerationMatch
from offloader.cli.findings import findings_json, margins_json, show_findings
from offloader.cli.output.progress import showing_progress
from offloader.cli.output.streams import print_json
from offloader.config import Config
from offloader.findings import Finding, Level
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.context import open_context
from offloader.offload import run
from offloader.offload.report import RunReport
from offloader.offload.workers import workers_at
from offloader.policy.files import load_policies
from offloader.policy.patterns import Pattern

if TYPE_CHECKING:
    from offloader.offload.retirement import RetirementReport


@dataclass(kw_only=True)
class Runner:
    """The command's options. Each call is one run."""

    patterns: Sequence[Pattern]
    now: bool
    quiet: bool
    max_duration: timedelta | None
    max_rate: int | None
    every: timedelta | None
    scheduler: str | None
    treat_as: str | None
    as_json: bool

    def __post_init__(self) -> None:
        self._open_workers = workers_at(self.scheduler)  # A missing extra must end a loop too.

    def __call__(self, config: Config, publish_interim: Callable[[RunReport], None]) -> RunReport:
        printer = _ReportPrinter(quiet=self.quiet, as_json=self.as_json)

        def on_interim(report: RunReport) -> None:
            printer.show_new_findings(report)
            publish_interim(report)

        cancellation = Cancellation(self.max_duration, self.max_rate)
        policies, retired = load_policies(config.policies), None
        with open_context(config) as context, showing_progress(quiet=self.quiet) as progress:
            options = run.RunOptions(
                cancellation,
                progress,
                self._open_workers,
                GenerationMatch(self.treat_as or GenerationMatch.UNCLEAR),
                on_interim,
                round_interval=min(self.every or run.ROUND_INTERVAL, run.ROUND_INTERVAL),
            )
            if self.now:
                from offloader.offload.retirement import retire

                retired = retire(context, policies, self.patterns, options)
            report = retired or run.run(context, policies, self.patterns, options)
        printer.show_end(report, retired)
        return report


class _ReportPrinter:
    """It imports the summary late, since a quiet run does not load rich."""

    def __init__(self, *, quiet: bool, as_json: bool) -> None:
        self._quiet = quiet
        self._as_json = as_json
        self._shown: set[Finding] = set()

    def show_new_findings(self, report: RunReport) -> None:
        new = [each for each in report.findings if each not in self._shown]
        show_findings(new, notes=not (self._quiet or self._as_json))
        self._shown.update(new)

    def show_end(self, report: RunReport, retired: "RetirementReport | None") -> None:
        if self._as_json:
            print_json(_as_json(report) | (_verdicts_json(retired) if retired else {}))
        elif not self._quiet:
            from offloader.cli.run_summary import show_summary

            show_summary(report, now=retired is not None)
        # What explains the exit code is said again, since hours of output may lie between.
        self._shown = {each for each in self._shown if each.level in (Level.NOTE, Level.WARNING)}
        notes = (each for each in report.findings if each.level is Level.NOTE)
        self._shown |= {each for each in notes if each.code == "safe-to-delete"}  # said last
        self.show_new_findings(report)
        if retired and not self._as_json and not (self._quiet and retired.is_safe):
            from offloader.cli.run_summary import show_verdicts

            show_verdicts(retired)


def _verdicts_json(retired: "RetirementReport") -> dict[str, Any]:
    return {
        "safe_to_delete": retired.is_safe,
        "topics": [
            {"topic": each.topic, "safe_to_delete": each.is_safe, "obstacles": each.obstacles}
            for each in retired.verdicts
        ],
    }


def _as_json(report: RunReport) -> dict[str, Any]:
    totals, seconds = report.totals, report.elapsed.total_seconds()
    return {
        "ledgers": totals.segments,
        "messages": totals.messages,
        "bytes_before": totals.ledger_size,
        "bytes_after": totals.size,
        "seconds": seconds,
        "bytes_per_second": totals.ledger_size / seconds,
        "partitions": [
            {
                "partition": each.plan.partition,
                "policy": each.plan.policy.name or None,
                "offloaded": [segment.ledger for segment in each.segments],
                "released": each.released,
                "sealed": each.sealed,
                "took_hold": each.took_hold,
                "waiting_bytes": sum(ledger.size for ledger in each.plan.facts.uncopied),
                "margin_seconds": margins_json(each.plan.margins),
            }
            for each in report.partitions
        ],
        "findings": findings_json(report.findings),
        "exit_code": report.exit_code,
    }
