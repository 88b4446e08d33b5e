"""Tokens, for both ports."""
