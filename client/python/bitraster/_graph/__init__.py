"""Lazy values, the graph message that computes them, and the calls that send it."""
