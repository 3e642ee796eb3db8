"""Blobs, HTTP, Tor and keys on disk."""
