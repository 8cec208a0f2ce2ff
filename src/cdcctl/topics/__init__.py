"""The format of the topics, and reading them."""
