"""A DuckDB file in the pipeline's folder, which the loader writes."""
