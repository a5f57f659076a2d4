"""Saved queries. docs/concepts.md describes the formats."""
