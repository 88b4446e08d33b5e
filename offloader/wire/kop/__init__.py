"""Kafka's record batches, which its protocol handler for Pulsar (KoP) stores in entries.

https://kafka.apache.org/documentation/#messageformat specifies them.
"""
