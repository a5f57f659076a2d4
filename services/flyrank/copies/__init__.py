"""Finds the files that are copies of one picture."""
