"""What a process may do under faults, and what it may not."""

import signal
import traceback

import pytest

from tests.soak.program import misbehaviour

KILLED = -signal.SIGKILL
SERVING = "Serving at pulsar://127.0.0.1:6660\n"


def traceback_of(error):
    try:
        raise error
    except Exception:
        return traceback.format_exc()


WRONG = {
    "loss": (4, ""),
    "crash": (-signal.SIGSEGV, ""),
    "gateway-ends": (1, SERVING),
    "traceback": (KILLED, traceback_of(KeyError(7))),
    "traceback-of-tasks": (KILLED, traceback_of(ExceptionGroup("tasks", [KeyError(7)]))),
    "bug-on-a-topic": (3, "error: soak/shop/orders: unexpected KeyError(7).\n"),
    "gap": (KILLED, "error: soak/shop/orders has a gap after ledger 5.\n"),
    "damage": (1, "error: The segment of ledger 5 is damaged.\n"),
}


@pytest.mark.parametrize(("code", "output"), WRONG.values(), ids=WRONG)
def test_a_bug_or_a_loss_is_a_violation(code, output):
    assert misbehaviour(code, output)


def test_an_outage_or_a_kill_is_none():
    outage = "error: s3://archive/history does not answer.\n"

    assert misbehaviour(1, outage) is misbehaviour(KILLED, SERVING + outage) is None
