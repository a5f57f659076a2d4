"""Writes the collection."""
