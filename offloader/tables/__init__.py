"""Topics as tables: scans, checkpoints, splits, SQL and Spark."""
