"""The collection on disk. docs/collection.md describes the format."""
