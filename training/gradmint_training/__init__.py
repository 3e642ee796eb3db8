"""Jobs and their audits: corpus, trace, opening, update codec and merge."""
