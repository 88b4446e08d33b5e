"""What a subscription may pass over in the bucket."""

from offloader.reading.log import PartitionLog


class ColdLog(PartitionLog):
    way_past_a_gap = "seek to a later message"
    starts_at_own_id = False
