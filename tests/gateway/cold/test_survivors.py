"""What survives compaction, against the rule written out plainly."""

from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.gateway.cold.survivors import LatestByKey
from offloader.positions import EARLIEST, Position
from offloader.segment import split, visible
from offloader.wire.compression import Codec
from offloader.wire.entries import Entry
from tests.support.entry_shapes import TOPIC, batch, item, plain

_messages = st.tuples(st.sampled_from([None, b"", b"a", b"b"]), st.sampled_from([b"", b"1", b"2"]))
_logs = st.lists(st.tuples(st.lists(_messages, min_size=1, max_size=3), st.booleans()), max_size=8)


def entry_of(number, messages, is_compressed):
    options = {"entry": number, "codec": Codec.ZSTD if is_compressed else Codec.NONE}
    if len(messages) == 1:
        return plain(messages[0][1], partition_key=messages[0][0], **options)
    return batch([item(value, partition_key=key) for key, value in messages], **options)


def shown(entries):
    rows = (row for rows in split(entries, TOPIC) for row in visible(rows).to_pylist())
    return [
        (Position(5, row["__entryId"], row["__batchIndex"]), row["__key"], row["value"])
        for row in rows
    ]


def survivors_of(entries, *, keeps_keyless, parts=2):
    latest = LatestByKey()
    for part in (entries[:parts], entries[parts:]):
        for rows in split(part, TOPIC):
            latest.add(rows)
    return latest.survivors(Position(6, 0), keeps_keyless=keeps_keyless)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_logs, st.booleans())
def test_the_last_value_of_each_key_survives_under_its_own_id(log, keeps_keyless):
    entries = [entry_of(number, *each) for number, each in enumerate(log)]
    messages = shown(entries)
    last = {key: position for position, key, _ in messages}
    expected = [
        (position, key, value)
        for position, key, value in messages
        if (keeps_keyless if key is None else value and last[key] == position)
    ]

    survivors = survivors_of(entries, keeps_keyless=keeps_keyless)

    assert shown(list(filter(None, map(survivors.compacted, entries)))) == expected
    assert survivors.last_before(survivors.stop) == (expected[-1][0] if expected else None)
    assert all(survivors.next_from(EARLIEST) <= position for position, _, _ in expected)


def test_an_entry_that_cannot_be_opened_is_kept_whole():
    broken = batch([item(b"x", partition_key=b"a")], num_messages_in_batch=2, trailer=b"\0\0\0\x09")
    entries = [broken, Entry(5, 1, b"\0\0\1"), plain(b"y", entry=2, partition_key=b"a")]

    survivors = survivors_of(entries, keeps_keyless=False)

    assert list(map(survivors.compacted, entries)) == entries
    assert survivors.next_from(EARLIEST) == broken.position
