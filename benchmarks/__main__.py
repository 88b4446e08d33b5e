"""`make bench`."""

import importlib
import os
import time
from contextlib import closing, nullcontext
from pathlib import Path

import click

from benchmarks import servers
from benchmarks.bench import Bench
from benchmarks.report import Results, describe_machine
from localstack.s3 import AWS_ENVIRONMENT
from localstack.scratch import scratch_folder

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/internals/benchmarks.md"

# A section is a function that takes a Bench and yields Rows.
SECTIONS = {
    "run": "benchmarks.offloading:rates",
    "run-cpu": "benchmarks.offloading:processor_time",
    "run-whole": "benchmarks.offloading:whole_process",
    "markers": "benchmarks.markers:copies",
    "size": "benchmarks.offloading:stored_bytes",
    "arrow": "benchmarks.reading:arrow",
    "latency": "benchmarks.reading:latency",
    "reader": "benchmarks.reading:python_reader",
    "run-memory": "benchmarks.memory:of_run",
    "read-memory": "benchmarks.memory:of_read",
    "follow-memory": "benchmarks.memory:of_following",
    "chunk-memory": "benchmarks.memory:of_chunked_message",
    "producer": "benchmarks.live_producer:latency",
    "requests": "benchmarks.long_history:requests",
    "small-ledgers": "benchmarks.small_ledgers:costs",
    "look-up": "benchmarks.look_up:fetches",
    "index-time": "benchmarks.look_up:index_time",
    "gateway": "benchmarks.gateway:rates",
    "gateway-fetches": "benchmarks.gateway_fetches:fetches",
    "kafka": "benchmarks.kafka:rates",
    "idle": "benchmarks.idle:sweeps",
    "sql": "benchmarks.tables:aggregates",
    "decoding": "benchmarks.decoding:shapes",
    "output": "benchmarks.output:formats",
    "spark": "benchmarks.spark:fetches",
    "table": "benchmarks.iceberg:tables",
    "start-up": "benchmarks.start_up:commands",
    "commands": "benchmarks.commands:whole_processes",
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--scale",
    type=click.FloatRange(min=0.02),
    default=1.0,
    help="Multiply every size by this. 0.05 gives a quick trial.",
)
@click.option("--workload", "workloads", multiple=True, help="Only this one, such as 1kb-lz4.")
@click.option(
    "--keep",
    type=click.Path(path_type=Path, resolve_path=True),
    help="Leave the servers and their data in this folder, or use those left there.",
)
@click.option("--update-docs", is_flag=True, help=f"Write the tables into {PAGE.name}.")
def main(
    sections: tuple[str, ...],
    scale: float,
    workloads: tuple[str, ...],
    keep: Path | None,
    update_docs: bool,
) -> None:
    """Measure these sections, or all, on a broker and a store of their own."""
    if update_docs and scale != 1:
        raise click.UsageError("The docs take only figures measured at full size.")
    for name in [name for name in os.environ if name.startswith(("AWS_", "OFFLOADER_"))]:
        del os.environ[name]
    os.environ |= AWS_ENVIRONMENT
    with nullcontext(keep) if keep else scratch_folder() as folder:
        running = servers.start(folder)
        machine = describe_machine(running.pulsar_version)
        results = Results(ROOT / f"build/benchmarks/scale-{scale:g}", machine)
        with closing(Bench(running, folder, scale, workloads)) as bench:
            for section in sections or SECTIONS:
                if not workloads:
                    results.forget(section)
                _measure(section, bench, results)
    if update_docs:
        results.update(PAGE)
    click.echo(f"The tables are in {results.page}.")


def _measure(section: str, bench: Bench, results: Results) -> None:
    began = time.monotonic()
    module, function = SECTIONS[section].split(":")
    click.echo(f"## {section}")
    for row in getattr(importlib.import_module(module), function)(bench):
        click.echo(row)
        results.add(section, row)
    click.echo(f"({time.monotonic() - began:.0f} s)\n")


if __name__ == "__main__":
    main()
