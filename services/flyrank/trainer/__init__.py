"""Turns a query's vectors into one weight vector."""
