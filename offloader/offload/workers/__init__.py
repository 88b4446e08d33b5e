"""Where a run's copies are made: on this machine's threads, or on a Dask cluster."""

from functools import partial

from offloader.extras import needing_extra
from offloader.offload.workers.local import OpenWorkers, local_workers


def workers_at(scheduler: str | None) -> OpenWorkers:
    if scheduler is None:
        return local_workers
    with needing_extra("dask", "distributed"):
        from offloader.offload.workers.dask_cluster import dask_workers

    return partial(dask_workers, scheduler)
