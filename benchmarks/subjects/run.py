"""`run`, with start-up ending where the first ledger's copy begins."""

import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from offloader.catalog import LedgerInfo
from offloader.config import load_config
from offloader.jobs.context import open_context
from offloader.offload import run as lifecycle
from offloader.offload.progress import Progress
from offloader.policy.files import load_policies
from offloader.topics import Topic


class _Start(Progress):
    def __init__(self) -> None:
        self.signals: queue.SimpleQueue[object] = queue.SimpleQueue()

    def planned(self, partition: Topic, ledgers: Sequence[LedgerInfo]) -> None:
        self.signals.put(partition)


def run(config_path: str) -> Iterator[int]:
    """The steady state includes finishing the upload, the commit and the release."""
    config, start = load_config(config_path), _Start()
    policies = load_policies(config.policies)
    with open_context(config) as deployment, ThreadPoolExecutor(1) as pool:
        running = pool.submit(lifecycle.run, deployment, policies, progress=start)
        running.add_done_callback(start.signals.put)
        start.signals.get()
        yield 0
        report = running.result()
        if report.exit_code or not report.totals.messages:
            raise RuntimeError(f"The run did not do its job: {report.findings}")
        yield report.totals.messages
