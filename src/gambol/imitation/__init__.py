"""Learning a chunk policy from demonstrations alone."""
