"""What runs, restores and maintenance have in common."""
