"""Where the services run. Each runtime is whole in its own folder."""
