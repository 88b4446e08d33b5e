"""What the broker has deleted, read from the bucket as pages of entries. Start at `history`.

A partition's *hot start* is the start of the oldest ledger that the broker has. What lies before it
is cold: only the bucket has it.
"""
