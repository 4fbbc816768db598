"""The dashboard's answers, worked out from a stored session. Nothing here knows HTTP."""


class BadParameter(Exception):
    """The question is malformed."""


class Unknown(Exception):
    """The session has no such thing."""
