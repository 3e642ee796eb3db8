"""The gradmint command and the devnet."""
