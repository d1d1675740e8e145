"""The `gambol world` commands."""
