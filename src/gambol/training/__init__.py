"""The training of an agent: its setup, its trainer and evaluations, and where its envs are stepped."""
