"""Runs the engine on PyTorch's own memory and stream."""
