"""The source: its catalog, the publication, the slot and the connector."""
