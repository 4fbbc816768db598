"""Files that other installed packages ship for browsers: Ray's web UI, and Plotly."""

import importlib.util
from pathlib import Path

from aiohttp import web

# The files of Ray's UI by URL path. Empty where Ray is not installed.
UI_FILES = web.AppKey("ui_files", dict[str, Path])


def find(package: str, path: str) -> Path | None:
    """A file of a package. The package is not imported, which would take seconds."""
    spec = importlib.util.find_spec(package)
    places = (Path(folder, path) for folder in (spec and spec.submodule_search_locations) or ())
    return next((place for place in places if place.is_file()), None)
