"""A team's own Kafka, registry, Connect and Flink."""
