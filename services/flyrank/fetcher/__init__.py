"""Turns URLs, uploads and originals into pixels."""
