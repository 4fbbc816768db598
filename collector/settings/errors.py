class SettingsError(Exception):
    """A setting that cannot be guessed is missing or wrong. The message is one line."""
