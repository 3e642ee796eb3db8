"""A run before and after it is on chain: its spec file, a local trial, and its money."""
