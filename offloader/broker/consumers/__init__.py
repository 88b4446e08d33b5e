"""Our consumers: the hold, and streams of entries. They need both ports."""
