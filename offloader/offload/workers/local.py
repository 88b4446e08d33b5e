"""Where ledgers are copied: on this machine's threads, unless the run names a Dask scheduler."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from offloader.catalog import Segment
from offloader.config import RunSettings
from offloader.copying.ledger import CopyTask, copy_ledger
from offloader.extras import needing_extra
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.context import JobContext
from offloader.offload.progress import Progress
from offloader.offload.scheduler import Submit
from offloader.offload.workers.cores import usable_cores
from offloader.topics import Topic

# The copy of a small ledger spends most of its time waiting for the broker and the store.
_COPIES_PER_CORE = 2


@dataclass(frozen=True)
class Workers:
    submit: Submit
    width: int  # how many ledgers are copied at once


OpenWorkers = Callable[[JobContext, Cancellation, Progress], AbstractContextManager[Workers]]


def workers_at(scheduler: str | None) -> OpenWorkers:
    if scheduler is None:
        return local_workers
    with needing_extra("dask", "distributed"):
        from offloader.offload.workers.dask_cluster import dask_workers

    return partial(dask_workers, scheduler)


def local_workers(
    deployment: JobContext, control: Cancellation, progress: Progress
) -> AbstractContextManager[Workers]:
    def copy(task: CopyTask) -> Segment:
        on_progress = partial(progress.copied, Topic.parse(task.origin.topic))
        return copy_ledger(task, deployment.broker, deployment.catalog, control, on_progress)

    return on_threads(copy, local_width(deployment.config.run, usable_cores()), deployment, control)


def local_width(settings: RunSettings, cores: int) -> int:
    workers = settings.workers or cores * _COPIES_PER_CORE
    return min(settings.readers, workers, settings.copies_in_memory)


@contextmanager
def on_threads(
    copy: Callable[[CopyTask], Segment], width: int, deployment: JobContext, control: Cancellation
) -> Iterator[Workers]:
    with ThreadPoolExecutor(width, "copy") as pool:
        try:
            yield Workers(lambda task: pool.submit(copy, task), width)
        except BaseException:
            # The pool waits for its threads, so end whatever they may be waiting for.
            control.stop()
            deployment.broker.close()
            deployment.catalog.store.close()
            raise
