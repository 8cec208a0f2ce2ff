"""Where the copy lives. Each warehouse is whole in its own folder."""
