"""Gymnasium spaces as flat arrays, and as JSON."""
