"""Kafka's protocol, for consumers. docs/internals/kafka.md follows a Fetch through it."""
