"""A job's SQL, as text: parsing it, and writing Flink's and Postgres's."""
