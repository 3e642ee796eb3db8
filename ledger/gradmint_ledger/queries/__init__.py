"""Reads the index, for the API and the dashboard alike."""
