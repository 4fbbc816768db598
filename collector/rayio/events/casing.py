"""Turns an event with protobuf's field names into the camelCase form that readers expect."""

from typing import Any

# Protobuf maps. Their keys are the user's, not field names.
_USER_MAPS = frozenset(
    {
        "customFields",
        "customResources",
        "envVars",
        "labels",
        "labelSelector",
        "metadata",
        "refIds",
        "requiredResources",
        "resources",
        "resourcesTotal",
        "unitResources",
    }
)


def to_camel(value: Any) -> Any:
    if isinstance(value, list):
        return [to_camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = ((_camel(name), field) for name, field in value.items())
    return {name: field if name in _USER_MAPS else to_camel(field) for name, field in renamed}


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)
