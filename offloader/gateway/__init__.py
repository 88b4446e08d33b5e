"""A broker that never deleted anything: a proxy that fills in from the bucket.

Each part imports only those below it.

    processes/      `offloader serve`: signals, health checks and workers
    embedded        a gateway on a thread of a Python program
    server          one gateway: its ports, its limits, and how it stops

The front ends, one for each protocol. docs/internals/code-map.md says how to add another.

    admin/          Pulsar's admin API, with the cold part in its answers
    kafka/          Kafka's protocol, for consumers
    pulsar/         Pulsar's binary protocol, towards clients, brokers and other gateways

The core, which has no sockets and knows no protocol's commands.

    subscriptions/  who is sent which entry and when, and which gateway decides that
    offsets/        a partition as one log of both tiers, with offsets that never change
    services        what the subscriptions and front ends of one gateway share
    cold/           what the bucket has of a partition, as pages of entries

The small files beside these are tools: peers, listener, health, metrics and threads.
"""
