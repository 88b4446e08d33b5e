"""The framer writes the frames that protobuf would."""

from hypothesis import given, settings
from hypothesis import strategies as st

from offloader.segment import Framer, PackedEntries
from offloader.wire import commands_pb2 as pb
from offloader.wire.entries import BROKER_METADATA_MAGIC, Entry
from offloader.wire.frames import Frame, command_of

ids = st.sampled_from([0, 127, 128, 16_384, 2**32, 2**63 - 1])
stored = st.tuples(st.sampled_from([b"", BROKER_METADATA_MAGIC + b"\0\0\0\2"]), st.binary())
entries = st.lists(st.builds(Entry, ids, ids, stored.map(b"".join)), max_size=5)


@settings(derandomize=True, database=None, deadline=None)
@given(entries, st.sampled_from([-1, 0, 300]), st.sampled_from([0, 1, 2000]), st.booleans())
def test_frames_are_those_that_protobuf_writes(entries, number, words, with_broker_metadata):
    before, in_id = {"consumer_id": number}, {"partition": number}
    after = {"ack_set": [-1] * words, "epoch": number}

    def framed(ledger, entry, data):
        if not with_broker_metadata and data.startswith(BROKER_METADATA_MAGIC) and data[5:]:
            data = data[6 + int.from_bytes(data[2:6]) :]
        message_id = pb.MessageId(ledger=ledger, entry=entry, **in_id)
        delivery = pb.Delivery(id=message_id, **before, **after)
        return Frame(command_of(pb.Command.MESSAGE, delivery), data).encode()

    given = pb.Delivery(**before), pb.MessageId(**in_id), pb.Delivery(**after)
    framer = Framer(PackedEntries.of(entries), *(each.SerializeToString() for each in given))

    frames = framer.frames(range(len(entries))[::2], with_broker_metadata)

    assert frames == b"".join(framed(*each) for each in entries[::2])
