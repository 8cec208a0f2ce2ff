"""DuckDB as an engine, for any warehouse: its types, queries and exports."""
