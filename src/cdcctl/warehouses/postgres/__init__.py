"""Tables in a Postgres: the user's own, or one that cdcctl runs."""
