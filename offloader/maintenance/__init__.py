"""Looking after an archive: verifying, repairing and deleting, and its gaps."""
