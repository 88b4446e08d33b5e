"""Splitting and joining agree with a plain reference, compiled or not."""

import random
import subprocess
import sys
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from offloader import segment
from tests.support.entry_shapes import mutated, plain, samples, stored_entries
from tests.support.reference_rows import check_against_reference, rows_of


@settings(
    max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(stored_entries(), min_size=1, max_size=3))
def test_any_entries_split_and_join_as_the_reference_says(stored):
    check_against_reference(stored)


def test_damaged_entries_split_and_join_as_the_reference_says():
    rng = random.Random(1)
    for data in samples():
        check_against_reference([mutated(data, rng) for _ in range(800)])


def test_an_entry_cut_at_any_byte_leaves_its_neighbours_alone():
    for data in samples():
        check_against_reference([part for cut in range(len(data)) for part in (data[:cut], data)])


def test_the_kernel_and_python_agree_on_what_is_utf8():
    edges = b"\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0"
    tails = [bytes([second]) + rest for second in edges for rest in (b"", b"\x80", b"\xbf\x80")]
    keys = [bytes([first]) + tail for first in range(0x7F, 256) for tail in [b"", *tails]]
    rows = rows_of(*(plain(partition_key=key) for key in keys))
    assert rows["__key"].to_pylist() == [key.decode(errors="replace") for key in keys]
    assert rows["__inexact"].to_pylist() == [
        key.decode(errors="ignore").encode() != key for key in keys
    ]


def test_a_slice_of_rows_joins_to_the_entries_in_it():
    entries = [plain(b"%d" % n, entry=n, partition_key=b"k" if n % 3 else None) for n in range(30)]
    assert segment.join(rows_of(*entries).slice(11, 13)) == entries[11:24]


def test_the_kernels_give_the_same_results_interpreted():
    script = """
import random
from tests.support.interpreted import ignore_compiled_kernels
ignore_compiled_kernels()
from offloader import segment
from tests.support.entry_shapes import mutated, samples
from tests.support.reference_rows import check_against_reference
rng = random.Random(2)
check_against_reference(samples() + [mutated(data, rng) for data in samples() * 200])
print("compiled:", segment.COMPILED)
"""
    root = Path(__file__).parents[2]
    ran = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert ran.stdout == "compiled: False\n", ran.stderr
