"""`offloader serve` as one process, or as several workers that share its ports."""
