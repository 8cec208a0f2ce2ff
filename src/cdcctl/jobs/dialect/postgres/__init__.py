"""Translates a SELECT in Postgres's SQL into a plan for Flink, from a list of what is known to give the same answer."""
