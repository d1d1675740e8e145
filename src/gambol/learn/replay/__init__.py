"""The replay buffer of off-policy algorithms: its rows, its files, and the transitions that are drawn from it."""
