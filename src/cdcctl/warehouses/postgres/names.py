"""A table and its columns have the source's names here, wherever those are not cdcctl's own."""

from dataclasses import dataclass

from cdcctl.folder.report import TableReport
from cdcctl.tables.names import JOBS_SCHEMA, history_schema
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableRoute
from cdcctl.value import digest

Routed = TableRoute | TableReport
Name = tuple[str, str]
_MOST_BYTES = 63


def _fitting(name: str) -> str:
    """Postgres would cut it, and two names could become one."""
    if len(name.encode()) <= _MOST_BYTES:
        return name
    return f"{name.encode()[: _MOST_BYTES - 7].decode(errors='ignore')}_{digest(name)[:6]}"


def name_here(name: str, target: str) -> str:
    """`target` is the name that is free in every warehouse."""
    return _fitting(target) if name.lower().startswith(("_cdc", "source_cdc")) else _fitting(name)


@dataclass(frozen=True)
class Names:
    prefix: str = ""

    def schema(self, name: str) -> str:
        return _fitting(self.prefix + name)

    @property
    def own_schema(self) -> str:
        return self.schema("_cdc")

    def own(self, name: str) -> str:
        return quote(self.own_schema, name)

    @property
    def search_path(self) -> str:
        return ", ".join(quote(self.schema(name)) for name in ("public", JOBS_SCHEMA))

    def table(self, route: Routed) -> Name:
        # A source's table may have met a job of its name.
        name = (
            _fitting(route.target_name)
            if route.schema_name == JOBS_SCHEMA
            else name_here(route.name, route.target_name)
        )
        return self.schema(name_here(route.schema_name, route.target_schema)), name

    def history(self, route: Routed) -> Name:
        return self.schema(history_schema(name_here(route.schema_name, route.target_schema))), self.table(route)[1]
