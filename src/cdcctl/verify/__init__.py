"""Compares the copy with the source."""
