"""Turning one ledger into one segment, for runs and repairs alike."""
