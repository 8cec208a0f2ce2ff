"""Drills on the demo: each does something under load, then shows that the copy is still right."""
