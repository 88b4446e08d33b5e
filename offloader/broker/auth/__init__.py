"""Credentials and TLS, for both ports."""
