"""The collection as clients see it."""
