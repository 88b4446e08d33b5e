"""Pulsar's binary protocol. Each client connection is relayed to a broker."""
