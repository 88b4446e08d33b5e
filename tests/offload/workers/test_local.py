"""A run uses the cores that its container allows, within its memory and its cap on readers."""

import os

import pytest

from offloader.config import RunSettings
from offloader.offload.workers.cores import usable_cores
from offloader.offload.workers.local import local_width

V1 = "5:memory:/pod\n4:cpu,cpuacct:/pod\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (None, {}, 16),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
        (V1, {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        written["proc/self/cgroup"] = membership
    for name, text in written.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("settings", "cores", "width"),
    [
        ({}, 1, 2),
        ({}, 64, 4),
        ({"workers": 3}, 1, 3),
        ({"workers": 8}, 64, 4),
        ({"memory": "384MiB"}, 64, 1),
        ({"memory": "512MiB"}, 64, 1),
        ({"memory": "768MiB"}, 64, 3),
        ({"readers": 32, "memory": "16GiB"}, 8, 16),
    ],
)
def test_the_scarcest_resource_sets_the_width(settings, cores, width):
    assert local_width(RunSettings(**settings), cores) == width
