"""Lazy values, their shapes, and the requests that compute them."""
