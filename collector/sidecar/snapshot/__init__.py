"""One pass over a session folder that had no sidecar, or was copied from a dead node."""


class CannotSnapshot(Exception):
    """Nothing has been written. The message is one line."""
