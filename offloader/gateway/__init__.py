"""A broker that never deleted anything: a proxy that fills in from the bucket.

    process         one gateway as a process: its signals and its health checks
    workers/        several such processes on the same ports
    server          one gateway: its ports, its limits, and how it stops
    pulsar/         Pulsar's binary protocol, towards clients, brokers and other gateways
    admin/          Pulsar's admin API, with the cold part in its answers
    embedded        a gateway inside a Python program
    subscriptions/  who is sent which entry and when, and which gateway decides that
    cold/           what the bucket has of a partition, as pages of entries

The last two know no protocol.
"""
