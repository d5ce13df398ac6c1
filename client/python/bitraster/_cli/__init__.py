"""The `bitraster` command."""
