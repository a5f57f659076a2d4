"""Turns pixels and text into unit vectors."""
