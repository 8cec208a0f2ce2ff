"""Renders the packaged templates."""

from collections.abc import Mapping

import jinja2

from cdcctl import assets
from cdcctl.tables.patterns import quote


def java_property(value: object) -> str:
    """Text as a value in a .properties file, which Java reads as Latin-1."""
    units = str(value).encode("utf-16-be")
    codes = (int.from_bytes(units[at : at + 2]) for at in range(0, len(units), 2))
    return "".join(chr(code) if 0x20 < code < 0x7F and code != ord("\\") else f"\\u{code:04x}" for code in codes)


def java_properties(values: Mapping[str, object]) -> str:
    return "".join(f"{key}={java_property(value)}\n" for key, value in values.items())


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(assets.ROOT),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters["property"] = java_property
_environment.filters["identifier"] = quote


def render(template: str, /, **values: object) -> str:
    return _environment.get_template(template).render(**values)
