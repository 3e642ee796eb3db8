"""The network's rules, as pure functions over frozen records."""
