"""Builds stored entries of any shape, down to the bytes of their metadata."""

from google.protobuf.message import DecodeError
from hypothesis import strategies as st

from offloader.wire.compression import Codec, compress
from offloader.wire.entries import Entry, build_entry, wrap_entry
from offloader.wire.metadata_pb2 import MessageMetadata, Property, SingleMessageMetadata

TOPIC = "persistent://acme/shop/orders"
PUBLISHED = 1_700_000_000_000


def pairs(*properties):
    return [Property(key=key, value=value) for key, value in properties]


def outer(**fields):
    usual = {"producer_name": b"producer", "sequence_id": 7, "publish_time": PUBLISHED}
    return MessageMetadata(**usual | fields)


def plain(value=b"value", codec=Codec.NONE, entry=0, ledger=5, **fields):
    if codec:
        fields = {"compression": codec, "uncompressed_size": len(value)} | fields
    return Entry(ledger, entry, build_entry(outer(**fields), compress(codec, value)))


def item(value=b"value", **fields):
    metadata = SingleMessageMetadata(payload_size=len(value), **fields).SerializeToString()
    return len(metadata).to_bytes(4) + metadata + value


def batch(items, trailer=b"", **fields):
    return plain(b"".join(items) + trailer, **{"num_messages_in_batch": len(items)} | fields)


def varint(number, padding=0):
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def field(number, value, padding=0):
    if isinstance(value, int):
        return varint(number << 3) + varint(value, padding)
    return varint(number << 3 | 2) + varint(len(value), min(padding, _MOST_PADDING)) + value


def _most_padding_of_a_length():
    """Protobuf is the reference, and its older versions take a length of more than 32 bits."""
    try:
        MessageMetadata.FromString(b"\n" + varint(0, padding=9))
    except DecodeError:
        return 9
    return 2


_MOST_PADDING = _most_padding_of_a_length()


_texts = st.sampled_from([b"", b"a", b"b", b"\xff", b"\xfe", "é€😀".encode(), b"x" * 200])
_texts |= st.binary(max_size=5)
_numbers = st.sampled_from([0, 1, 128, PUBLISHED, PUBLISHED * 10**6, 2**32, 2**63, 2**64 - 1])
_padding = st.sampled_from([0] * 20 + [1, 1, 3, 3, 9])
_pairs = st.builds(lambda key, value: field(1, key) + field(2, value), _texts, _texts)
_pairs |= st.sampled_from([b"", field(2, b"v") + field(1, b"k"), field(1, b"k") + field(9, 1)])


def _fields(properties, texts, numbers):
    """Any fields in any order: repeated, padded, unknown, or of the wrong wire type."""
    return st.lists(
        st.one_of(
            st.builds(field, st.just(properties), _pairs, _padding),
            st.builds(field, st.sampled_from([*texts, 31, 32, 900]), _texts, _padding),
            st.builds(field, st.sampled_from([*numbers, 33, properties]), _numbers, _padding),
            st.sampled_from([varint(40 << 3 | 1) + b"8 bytes!", varint(2 << 3 | 5) + b"four"]),
        ),
        max_size=7,
    )


_outer_fields = _fields(4, [1, 5, 6, 7, 16, 18, 12], [2, 3, 12, 17, 19, 22, 25, 30, 6])
_item_fields = _fields(1, [2, 7, 8], [4, 5, 6, 8, 9, 10, 7])


@st.composite
def _items(draw):
    value = draw(_texts)
    fields = draw(_item_fields)
    fields.insert(draw(st.integers(0, len(fields))), field(3, len(value), draw(_padding)))
    metadata = b"".join(fields)
    return len(metadata).to_bytes(4) + metadata + value


@st.composite
def stored_entries(draw):
    fields = draw(_outer_fields)
    payload = draw(_texts)
    if draw(st.booleans()):
        items = draw(st.lists(_items(), min_size=1, max_size=3))
        payload = b"".join(items) + draw(st.sampled_from([b"", b"", b"\0"]))
        fields.append(field(11, len(items) + draw(st.sampled_from([0, 0, 0, 0, 1, -1]))))
    if codec := draw(st.sampled_from([Codec.NONE, Codec.NONE, *Codec])):
        fields += [field(8, codec), field(9, len(payload))]
        payload = compress(codec, payload)
    fields.append(draw(st.sampled_from([b""] * 8 + [field(13, b""), field(27, 2)])))
    broker = draw(st.sampled_from([None, b"", field(1, PUBLISHED) + field(2, 9)]))
    return wrap_entry(b"".join(fields), payload, broker)


def mutated(data, rng):
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(changed) + 1)
        changed[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return bytes(changed)


def samples():
    """One entry of each usual shape, for mutation to start from."""
    own = {"partition_key": "ké".encode(), "properties": pairs((b"a", b"1"), (b"b", b"2"))}
    items = [item(sequence_id=300, event_time=PUBLISHED, **own), item(b"", null_value=True)]
    return [
        plain(ordering_key=b"\0", schema_version=bytes(8), event_time=2**63, **own).data,
        plain(uuid=b"p-1", num_chunks_from_msg=2, encryption_keys=[b"key"]).data,
        build_entry(outer(num_messages_in_batch=2), b"".join(items), field(2, 9)),
        *(batch(items, codec=codec).data for codec in Codec),
    ]
