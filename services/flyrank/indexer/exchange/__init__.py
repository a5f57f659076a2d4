"""Vectors and metadata, in from files and out to them."""
