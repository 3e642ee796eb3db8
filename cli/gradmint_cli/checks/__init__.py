"""What an outsider can recompute about a run: one job, a fraud's evidence, or the whole history."""
