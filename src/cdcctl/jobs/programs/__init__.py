"""Jobs that are programs: in Python, or in a jar."""
