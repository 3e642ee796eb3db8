"""The verifier service and its audit workers."""
