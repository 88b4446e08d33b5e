"""The subscription that keeps the broker from deleting what is not yet cold."""
