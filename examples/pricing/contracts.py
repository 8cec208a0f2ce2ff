"""Checks events against their JSON Schemas."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match


@cache
def _validator(kind: str) -> Draft202012Validator:
    schema = json.loads((Path(__file__).parent / "schemas" / f"{kind}.json").read_text())
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def breach(kind: str, event: object) -> str | None:
    """What is wrong with the event, if anything."""
    error = best_match(_validator(kind).iter_errors(event))
    return error and f"{error.json_path}: {error.message}"[:300]
