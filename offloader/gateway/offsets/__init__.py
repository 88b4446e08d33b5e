"""A partition as one log with consecutive offsets, over the bucket and the broker.

Each file imports only those below it.

    logs        the logs that a gateway has open
    log         what a front end asks: bounds, reads, a seek by time, and waiting
    reading     from an offset to its rows, in either tier
    numbering   keeps the stored offsets up with both tiers
    view        what the broker and the catalog say of the partition
    hot         rows from the broker
    rules       how offsets are given out, with no I/O
    tallies     counts what the archive has
    counts      how many offsets a row takes
    undecided   the rows of transactions whose end nothing tells
    resources   the threads and the bounds on memory that all logs share
"""
