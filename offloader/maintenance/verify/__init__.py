"""Checking the archive against its catalog, and repairing what can be repaired."""
