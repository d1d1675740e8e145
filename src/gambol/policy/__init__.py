"""The trained thing: its step, `predict`, and its files."""
