"""The Vyper contracts, their artifacts and a typed client."""
