"""Logs: reading, checking and describing them."""
