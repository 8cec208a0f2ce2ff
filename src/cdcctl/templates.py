"""Renders the packaged templates."""

from collections.abc import Mapping

import javaproperties
import jinja2

from cdcctl import assets
from cdcctl.tables.patterns import quote


def java_properties(values: Mapping[str, object]) -> str:
    return javaproperties.dumps({name: str(value) for name, value in values.items()}, timestamp=False)


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(assets.ROOT),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters["property"] = lambda value: javaproperties.escape(str(value))
_environment.filters["identifier"] = quote


def render(template: str, /, **values: object) -> str:
    return _environment.get_template(template).render(**values)
