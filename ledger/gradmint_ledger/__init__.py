"""The indexer, the API and the dashboard."""
