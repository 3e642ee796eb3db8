"""Writes the index: chain events, and what validators published."""
