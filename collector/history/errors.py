"""Why a question about a session has no answer."""


class BadParameter(Exception):
    """The question is malformed."""


class Unknown(Exception):
    """The session has no such thing."""
