"""Stands up, operates and proves a Postgres change data capture pipeline."""

__version__ = "0.2.0"
