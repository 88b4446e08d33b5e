"""How many cores this process may use. A container's quota does not show in the CPU count."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of our control group and each above it, in either version of cgroups."""
    mount = root / "sys/fs/cgroup"
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            # No limit is no file, "max" or -1.
            with suppress(OSError, ValueError):
                if not controllers:
                    quota, period = (mount / level / "cpu.max").read_text().split()
                elif "cpu" in controllers.split(","):
                    quota = (mount / "cpu" / level / "cpu.cfs_quota_us").read_text()
                    period = (mount / "cpu" / level / "cpu.cfs_period_us").read_text()
                else:
                    break
                if int(quota) > 0:
                    yield int(quota) / int(period)
