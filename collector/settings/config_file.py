"""The store's JSON settings file."""

import json
from pathlib import Path

from collector.settings.errors import SettingsError


def read_config_file(path: Path) -> dict[str, str]:
    """The file's values as text, as if they were variables. Empty ones are left out."""
    subject = f"STORAGE_BACKEND_CONFIG_PATH: {path}"

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        values: dict[str, object] = {}
        for key, value in pairs:
            if values.setdefault(key, value) != value:
                raise SettingsError(f"{subject} gives {key} two different values; keep one")
        return values

    try:
        # Given bytes, `json` detects UTF-16 and byte-order marks.
        document = json.loads(path.read_bytes(), object_pairs_hook=unique)
    except OSError as error:
        raise SettingsError(f"{subject} cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{subject} is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise SettingsError(f'{subject} must hold an object, such as {{"s3Bucket": "history"}}')
    for key, value in document.items():
        if isinstance(value, dict | list):
            raise SettingsError(f"{subject}: {key} must be a string or a boolean")
    texts = {key: str(value).strip() for key, value in document.items() if value is not None}
    return {key: text for key, text in texts.items() if text}
