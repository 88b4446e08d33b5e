"""Checking the archive against its catalog, and mending what can be mended."""
