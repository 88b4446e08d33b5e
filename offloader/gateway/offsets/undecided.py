"""The rows of Kafka transactions that KoP wrote in Pulsar's format.

Such a transaction ends in a marker that a broker neither heeds nor delivers, so nothing tells how.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offloader.wire.metadata_pb2 import MessageMetadata

_TRANSACTION_TAG = MessageMetadata(txnid_most_bits=0).SerializeToString()[:-1]


def undecided_rows(rows: pa.RecordBatch) -> NDArray[np.bool_]:
    """Give it whole entries, since only the first row of one has the transaction's id."""
    is_undecided = np.zeros(len(rows), np.bool_)
    is_from_kop = pc.equal(rows["__producerName"], "")  # A broker names every other producer.
    if is_from_kop.true_count:
        kept, sizes = rows["__batchMetadata"], rows["__batchSize"].to_numpy()
        may_have_id = pc.match_substring(kept, _TRANSACTION_TAG)  # Parsing each would be slow.
        for row in pc.indices_nonzero(pc.and_(is_from_kop, may_have_id)).to_pylist():
            if MessageMetadata.FromString(kept[row].as_py()).HasField("txnid_most_bits"):
                is_undecided[row : row + sizes[row]] = True
    return is_undecided
