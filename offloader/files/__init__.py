"""Local files: replacing one atomically, and following those that are rotated."""
