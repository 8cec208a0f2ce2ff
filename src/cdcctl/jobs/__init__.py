"""Flink jobs: checking, building and running them."""
