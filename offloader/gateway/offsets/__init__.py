"""A partition as one log with consecutive offsets, over the bucket and the broker."""
