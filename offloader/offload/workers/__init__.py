"""Where a run's copies are made."""
