class Refused(Exception):
    pass


class Unavailable(Exception):
    """The driver tries again."""
