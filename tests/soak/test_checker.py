"""The checker passes what is right, and fails each way of being wrong."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.soak.archive import Archive, DamageError
from tests.soak.checker import Log, Reading, check_bucket
from tests.soak.records import Message, Record


def message(serial, value=b"paid", key="c7", more=None):
    properties = {"serial": str(serial), **(more or {})}
    return Message.of("orders", value, key, properties, publish_time=1000, id=(5, serial, -1))


A, B, C, D = LOG = [message(serial) for serial in range(4)]
WRONG = {
    "lost": ([A, C, D], "lost"),
    "repeated": ([A, B, B, C, D], "repeated"),
    "reordered": ([A, C, B, D], "reordered"),
    "value": ([A, message(1, value=b"pain"), C, D], "altered"),
    "null": ([A, message(1, value=None), C, D], "altered"),
    "key": ([A, message(1, key=None), C, D], "altered"),
    "property": ([A, message(1, more={"region": ""}), C, D], "altered"),
    "event-time": ([A, B._replace(event_time=7), C, D], "altered"),
    "publish-time": ([A, B._replace(publish_time=7), C, D], "altered"),
    "invented": ([*LOG, message(4)], "invented"),
}
each_fault = pytest.mark.parametrize(("messages", "kind"), WRONG.values(), ids=WRONG)


def kinds(violations):
    return {violation.partition(":")[0] for violation in violations}


def send(*messages, outcome="receipted"):
    return {"outcome": outcome, "began": 999, "ended": 1001, "messages": messages}


def judge_bucket(messages, sends=None):
    return kinds(check_bucket(sends or [send(*LOG)], {"orders": messages}))


def got(*messages, pid=1):
    return {"pid": pid, "messages": messages}


def judge_reader(*events, repeats="never"):
    reading = Reading({"orders": Log(LOG)}, repeats)
    return kinds([*reading.check(events), *reading.check_reached({"orders": D.serial})])


def in_kafka(*messages, pid=1):
    records = [
        Message(*each[:3], None, offset=each.serial, timestamp=each.event_time or each.publish_time)
        for each in messages
    ]
    return got(*records, pid=pid)


def assigned(pid):
    return {"pid": pid, "assigned": ["orders"]}


def test_what_is_right_passes():
    assert judge_bucket(LOG) == judge_reader(got(*LOG)) == judge_reader(in_kafka(*LOG)) == set()


@each_fault
def test_a_wrong_bucket_fails(messages, kind):
    assert judge_bucket(messages) == {kind}


@each_fault
def test_a_wrong_reader_fails(messages, kind):
    assert judge_reader(got(*messages)) == {kind}


@each_fault
def test_a_wrong_kafka_consumer_fails(messages, kind):
    assert judge_reader(assigned(1), in_kafka(*messages), repeats="uncommitted") == {kind}


def test_a_message_under_another_id_fails():
    renumbered = [A, B._replace(id=(5, 0, 0)), C, D]

    assert judge_bucket(renumbered) == {"lost"}
    assert judge_reader(got(*renumbered)) == {"renumbered"}


def test_a_batch_has_the_publish_time_of_its_first_message():
    first, second = A._replace(id=(5, 0, 0)), B._replace(id=(5, 0, 1))
    sends = [send(first), send(second) | {"began": 1001}]

    assert judge_bucket([first, second], sends) == set()
    assert judge_bucket([first, second._replace(publish_time=1001)], sends) == {"altered"}


def test_an_offset_that_differs_in_a_later_delivery_fails():
    again = got(in_kafka(D)["messages"][0]._replace(offset=4), pid=2)
    events = assigned(1), in_kafka(*LOG), assigned(2), again

    assert judge_reader(*events, repeats="uncommitted") == {"renumbered"}


def test_a_reader_that_stops_short_fails():
    assert judge_reader(got(A, B, C)) == judge_reader() == {"lost"}


def test_only_an_aborted_message_must_be_absent():
    def judge(messages, outcome):
        return judge_bucket(messages, [send(A, B, C), send(D, outcome=outcome)])

    assert judge(LOG, "aborted") == {"invented"}
    assert judge(LOG[:3], "aborted") == judge(LOG[:3], "unknown") == judge(LOG, "unknown") == set()


def test_a_copy_from_a_resend_can_only_come_before_the_receipted_one():
    assert judge_bucket([D._replace(id=(4, 9, -1)), *LOG]) == set()
    assert judge_bucket([*LOG, D._replace(id=(6, 0, -1))]) == {"repeated"}


def test_a_subscription_repeats_only_what_was_not_saved():
    before = got(A, B, C), {"saved": {"orders": [5, 1]}}

    assert judge_reader(*before, got(B, D), repeats="unsaved") == set()
    assert judge_reader(*before, got(A, D), repeats="unsaved") == {"repeated"}


def test_a_reader_repeats_only_a_whole_batch_before_a_single_message():
    ids = (5, 0, 0), (5, 0, 1), (5, 1, -1), (5, 2, -1)
    a, b, c, d = log = [each._replace(id=at) for each, at in zip(LOG, ids, strict=True)]

    def judge(*events):
        return kinds(Reading({"orders": Log(log)}, "last batch").check(events))

    assert judge(got(a, b, a, b, c, d)) == set()
    assert judge(got(a, b, b, c)) == judge(got(a, a, b)) == {"repeated"}
    assert judge(got(a, b, c, c, d)) == judge(got(a, b, c, a, b)) == {"repeated"}
    assert judge(got(a, b, pid=1), got(a, b, pid=2)) == {"repeated"}


def test_a_group_goes_back_only_when_assigned_and_only_to_its_commit():
    def judge(*events):
        before = assigned(1), in_kafka(A, B, C), {"committed": {"orders": 1}}
        return judge_reader(*before, *events, repeats="uncommitted")

    assert judge(assigned(2), in_kafka(B, C, D, pid=2)) == set()
    assert judge(assigned(2), in_kafka(*LOG, pid=2)) == {"repeated"}
    assert judge(in_kafka(B, C, D)) == {"repeated"}


def test_a_record_passes_over_a_line_that_a_kill_cut_short(tmp_path):
    record = Record(tmp_path / "record.jsonl")
    record.append(messages=[A])
    record.path.write_bytes(record.path.read_bytes() + b'\n{"messages": [["ord')
    record.append(messages=[B])

    assert [event["messages"] for event in record.read()] == [[A], [B]]


HEAD = "catalog/heads/acme/shop/orders/g0001/unpartitioned.json"
SEGMENT = f"data/acme/shop/orders/g0001/unpartitioned/{5:019}.parquet"


def bucket(**head):
    row = {"value": b"paid", "__key": "c7", "__topic": "persistent://acme/shop/orders"}
    row |= {"__ledgerId": 5, "__entryId": 0, "__batchIndex": -1, "__publishTime": 1000}
    row |= {"__properties": {"serial": "0"}, "__eventTime": None}
    row |= {"__opaque": None, "__hidden": False}
    pq.write_table(pa.Table.from_pylist([row]), sink := pa.BufferOutputStream())
    data = sink.getvalue().to_pybytes()
    segment = {"ledger": 5, "messages": 1, "checksum": hashlib.sha256(data).hexdigest()}
    whole = {"gaps": [], "partial_gaps": [], "pages": [], "recent": [segment], "rewrite": None}
    return {HEAD: json.dumps(whole | head).encode(), SEGMENT: data}


def read(objects):
    return list(Archive(objects.get, "acme/shop").messages("orders"))


def test_a_gap_or_a_missing_or_changed_segment_fails():
    assert read(bucket()) == [A]
    with pytest.raises(DamageError, match="gaps"):
        read(bucket(gaps=[{"after": 5, "before": 9}]))
    with pytest.raises(DamageError, match="missing"):
        read(bucket() | {SEGMENT: None})
    with pytest.raises(DamageError, match="checksum"):
        read(bucket() | {SEGMENT: b"PAR1"})


def test_the_checker_imports_nothing_of_offloader():
    script = "import sys, tests.soak.archive, tests.soak.checker; print(*sys.modules)"
    root = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()

    assert "tests.soak.checker" in modules
    assert not [name for name in modules if name.startswith("offloader")]
