"""The controller, which makes what runs and flows match what should."""
