"""Pages rendered on the server. They run no script and load nothing from elsewhere."""
