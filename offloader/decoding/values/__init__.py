"""Types and plain values, which all formats share."""
