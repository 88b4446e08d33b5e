"""Pulsar's admin API and HTTP lookups, with the cold part put in."""
