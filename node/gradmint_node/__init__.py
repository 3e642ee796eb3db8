"""The miner daemon."""
