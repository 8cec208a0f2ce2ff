"""The services in containers, under Docker Compose."""
