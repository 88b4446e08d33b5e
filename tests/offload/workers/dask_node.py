"""A Dask scheduler, or with a scheduler's address a worker, on loopback. Prints its address."""

import asyncio
import sys

from distributed import Scheduler, Worker
from distributed.comm import inproc

LOOPBACK = "127.0.0.1"


async def serve(scheduler=None):
    places = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    if scheduler:
        node = Worker(scheduler, nthreads=4, memory_limit=0, **places)
    else:
        node = Scheduler(port=0, **places)
    async with node:
        print(node.address, flush=True)
        await node.finished()


if __name__ == "__main__":
    inproc.global_manager._ip = LOOPBACK  # or Dask would look for a route to a public address
    asyncio.run(serve(*sys.argv[1:]))
