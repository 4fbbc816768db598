"""Settings that name a place, typed in ways that would put data where nobody looks for it.

Each is corrected where that cannot hide data that is already stored, and gets a warning otherwise.
"""

import os
import re
from pathlib import Path
from typing import Any

from collector.settings.model import NAMES, StoreSettings

_PATHS = ("local_storage_dir", "ray_tmp_root", "event_data_dir", "auth_token_path")
_URL = re.compile(r"(s3[an]?|gs|gcs|az|abfss?|wasbs?|oss|https?|file)://", re.IGNORECASE)
_ENDPOINT = re.compile(r"(?P<server>(?:https?://)?(?P<host>[^/@?#]+))(?P<path>/(?!/)[^@?#]*)?")
_SESSION_FOLDER = re.compile(r"(?P<folder>(?:.*/)?session_(?:latest|\d{4}-[\d_-]+))(?:/logs)?/*")


def correct_places(given: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """The values by field name, before they are validated. Adds to `warnings`."""
    values = dict(given)
    for name in _PATHS:
        if name in values:
            values[name] = expand_home(values[name], NAMES[name].variables[0], warnings)
    _warn_of_urls(values, warnings)
    if values.get("storage_backend", "").lower() == "s3":
        _take_bucket_from_endpoint(values, warnings)
    _leave_session_folder(values, warnings)
    return values


def expand_home(text: str, variable: str, warnings: list[str]) -> str:
    """Expands `~`, which no shell does in `--store=~/x` or in a manifest."""
    home = os.path.expanduser(text)
    if home == text or not os.path.exists(text):
        return home
    # A version that did not expand `~` has made a folder of that name in the working directory.
    if os.path.exists(home):
        warnings.append(f"{variable}={text} is {home}; to use the folder named ~, write ./{text}")
        return home
    warnings.append(f"{variable}={text}: using ./{text}, which exists; move it to {home}")
    return text


def _warn_of_urls(values: dict[str, Any], warnings: list[str]) -> None:
    # These are not corrected, since every reader with the same setting finds what was stored.
    root = values.get("storage_root_dir", "")
    if _URL.match(root):
        prefix = re.sub("/+", "/", root).strip("/")
        warnings.append(
            f"STORAGE_ROOT_DIR is a URL, but it is only the prefix, so keys start with {prefix}/; "
            "name the store in STORAGE_BACKEND and the bucket in its own variable, such as "
            f"S3_BUCKET. What is stored already stays readable with STORAGE_ROOT_DIR={prefix}"
        )
    folder = values.get("local_storage_dir", "")
    if _URL.match(folder) and values.get("storage_backend", "local").lower() == "local":
        warnings.append(
            f"LOCAL_STORAGE_DIR is a URL, but it is taken as the local folder ./{Path(folder)}; "
            "give a plain path, or set STORAGE_BACKEND and the bucket's variable"
        )


def _take_bucket_from_endpoint(values: dict[str, Any], warnings: list[str]) -> None:
    if not (found := _ENDPOINT.fullmatch(values.get("s3_endpoint", ""))):
        return
    bucket = values.get("s3_bucket", StoreSettings.model_fields["s3_bucket"].default)
    root = values.get("storage_root_dir", "")
    levels = [level for level in (found["path"] or "").split("/") if level]
    if levels[:1] == [bucket]:
        # With the bucket named twice no listing works, so no reader relies on the old place.
        values["s3_endpoint"] = found["server"]
        values["storage_root_dir"] = _join(*levels[1:], root)
        warnings.append(
            f"S3_ENDPOINT should not hold the bucket; using {found['server']}. Anything that an "
            f"earlier version stored with this setting is in s3://{_join(*levels, bucket, root)}; "
            "correct S3_ENDPOINT, and read it with --store"
        )
    # A gateway may really have a path, such as /storage/v1/s3.
    elif levels and levels[-1] != "s3":
        warnings.append(
            f"S3_ENDPOINT has a path. If {levels[0]} is a bucket, objects go to "
            f"s3://{_join(*levels, bucket, root)} and cannot be listed; then set "
            f"S3_ENDPOINT={found['server']} and S3_BUCKET={levels[0]}"
        )
    elif found["host"].startswith((f"{bucket}.s3.", f"{bucket}.s3-")):
        warnings.append(
            f"S3_ENDPOINT starts with the bucket's name, so objects may go to "
            f"s3://{_join(bucket, bucket, root)}; leave `{bucket}.` out of it"
        )


def _leave_session_folder(values: dict[str, Any], warnings: list[str]) -> None:
    given = values.get("ray_tmp_root", "")
    found = _SESSION_FOLDER.fullmatch(given)
    if not found or os.path.lexists(f"{given}/session_latest"):
        return
    folder = Path(found["folder"])
    if folder.name == "session_latest" and os.path.isdir(folder) and not os.path.islink(folder):
        warnings.append(
            f"RAY_TMP_ROOT={given} is one session, whose name and node id cannot be found from "
            "there; share Ray's whole temporary folder, and name that"
        )
        return
    values["ray_tmp_root"] = str(folder.parent)
    warnings.append(f"RAY_TMP_ROOT={given} is inside one session; using {folder.parent}")
    # An earlier version kept its spool there, and it may still hold unsent events.
    if os.path.isdir(spool := f"{given}/event-data"):
        values.setdefault("event_data_dir", spool)


def _join(*levels: str) -> str:
    return "/".join(filter(None, (level.strip("/") for level in levels)))
