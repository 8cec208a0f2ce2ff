"""Results as JSON."""

import dataclasses
import json


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return vars(value)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def to_json(document: object, *, indent: int | None = None) -> str:
    return json.dumps(document, default=_plain, indent=indent)
