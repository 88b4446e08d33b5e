"""What `offloader.connect()` gives."""
