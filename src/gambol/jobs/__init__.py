"""One module per command: build the parts from a config, wire them, and loop."""
