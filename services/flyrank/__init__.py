"""On-the-fly visual search."""
