"""Iceberg tables of format 2, with position deletes: in the pipeline's folder, or in the user's catalog."""
