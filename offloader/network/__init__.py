"""What the broker, the store and the metrics share in talking to a server."""
