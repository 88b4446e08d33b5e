"""Avro's schema language, in which Pulsar defines Avro, JSON and plain Protobuf payloads."""
