"""A run: what it holds, plans, copies, commits and releases."""
