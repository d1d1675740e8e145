"""Drawing runs: in the terminal, and as a page."""
