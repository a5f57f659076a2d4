"""Sends jobs to the workers, and again until they are answered."""
