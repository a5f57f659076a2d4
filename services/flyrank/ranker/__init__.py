"""Finds the items that a weight vector scores highest."""
