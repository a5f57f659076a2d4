"""Compact codes for shortlists, and exact scores for what they find."""
