"""The demo shop's traffic, drills and examples."""
