"""Speaks to clients, and owns each query's state."""
