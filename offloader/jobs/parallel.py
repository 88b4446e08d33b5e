"""Doing one thing for many topics at once, so that one's failure does not stop the others."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from offloader.broker import HoldBusyError
from offloader.errors import OffloaderError
from offloader.findings import Finding, Level
from offloader.jobs.cancellation import Cancellation, StoppedError
from offloader.jobs.failures import finding_of
from offloader.topics import Topic

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 8


class ParallelMap:
    def __init__(
        self,
        cancellation: Cancellation | None = None,
        threads: Callable[[int], Executor] = ThreadPoolExecutor,
    ) -> None:
        self.cancellation = cancellation or Cancellation()
        self._threads = threads
        self.findings: list[Finding] = []
        self.was_stopped = False
        self.busy: set[Topic] = set()  # left to another run

    def map(
        self,
        work: Callable[[Item], Result | None],
        items: Iterable[Item],
        name: Callable[[Item], Topic],
    ) -> list[Result]:
        """The results, in order, without those that failed or were None."""

        def guarded(item: Item) -> Result | None:
            with self.guard(name(item)):
                self.cancellation.check()
                return work(item)
            return None

        pool = self._threads(_THREADS)
        try:
            return [result for result in pool.map(guarded, items) if result is not None]
        finally:
            # On Ctrl-C, calls in flight end when the caller closes the broker and the store.
            pool.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def guard(self, topic: Topic) -> Iterator[None]:
        try:
            yield
        except StoppedError:
            self.was_stopped = True
        except HoldBusyError:
            # An unload frees the lease, so a rival can take over at any step.
            self.busy.add(topic)
            text = f"{topic}: another run has it."
            self.findings.append(Finding("busy", Level.NOTE, text, topic=topic))
        except OffloaderError as error:
            self.findings.append(finding_of(error, topic))
        except Exception as error:
            log.debug("Unexpected failure on %s", topic, exc_info=True)
            text, remedy = f"{topic}: unexpected {error!r}.", "Please report this, with --verbose."
            bug = Finding("bug", Level.ERROR, text, remedy, topic=topic, cause=repr(type(error)))
            self.findings.append(bug)
