"""Builds a pipeline's parts, and plans, starts, stops and removes it."""
