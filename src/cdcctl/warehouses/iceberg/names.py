"""A table's name is a folder's too, so it has only letters, digits, hyphens and underscores."""

from typing import TypeVar

from cdcctl.folder.report import TableReport
from cdcctl.tables.names import history_schema, restricted
from cdcctl.tables.schema import TableRoute

Routed = TypeVar("Routed", TableRoute, TableReport)
# A namespace, and a table in it.
Name = tuple[str, str]


def here(route: Routed, prefix: str) -> Routed:
    schema, name = (restricted(part, r"[^\w-]") for part in (route.target_schema, route.target_name))
    return route.but(target_schema=prefix + schema, target_name=name)


def table_name(route: Routed) -> Name:
    return route.target_schema, route.target_name


def history_name(route: Routed) -> Name:
    return history_schema(route.target_schema), route.target_name
