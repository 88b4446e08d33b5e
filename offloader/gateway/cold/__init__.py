"""What the broker has deleted, read from the bucket."""
