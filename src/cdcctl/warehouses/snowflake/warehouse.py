"""The Snowflake warehouse as commands and the keeper's rounds see it."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import TableReport
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Shape
from cdcctl.warehouses.base import Delivery, Incomparable, Result, Traffic, Warehouse
from cdcctl.warehouses.digests import Digest
from cdcctl.warehouses.snowflake import objects, types, views
from cdcctl.warehouses.snowflake.account import Objects, column_name, view_name
from cdcctl.warehouses.snowflake.landings import Landings
from cdcctl.warehouses.snowflake.sessions import Session, StatementFailed

# The reader's role is what keeps a query from writing. This only gives the better message.
_READS = re.compile(r"(?is)(?:\s|\(|--[^\n]*+|//[^\n]*+|/\*.*?\*/)*+(select|with|show|desc|describe|explain)\b")
# The driver's codes for FIXED and REAL.
_NUMERIC = (0, 1)


class Logins(Protocol):
    objects: Objects

    def owner(self) -> Session: ...

    def reader(self) -> Session: ...

    def ask_for_audit(self) -> None: ...


class Snowflake(Warehouse):
    spells_floats_in_hex = False

    def __init__(self, logins: Logins, landings: Callable[[], Landings]) -> None:
        self._logins = logins
        self._landings = landings
        self._reader: Session | None = None

    def deliveries(self) -> dict[str, Delivery]:
        topics = self._landings().topics
        return {topic: landing.delivery if landing.ready else Delivery() for topic, landing in topics.items()}

    def purged(self) -> set[str]:
        return set(self._landings().purged)

    def traffic(self) -> dict[str, Traffic]:
        """A change counts as arrived once the keeper has seen the sink commit it."""
        return {topic: landing.traffic for topic, landing in self._landings().topics.items()}

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        names = {topic: landing.view for topic, landing in self._landings().topics.items()}
        return [
            table.but(
                target_schema=self._logins.objects.schema,
                target_name=names.get(table.topic) or view_name(table.schema_name, table.name, names.values()),
                columns={name: column_name(target) for name, target in table.columns.items()},
            )
            for table in tables
        ]

    def query(self, sql: str) -> Result:
        if not _READS.match(sql):
            raise CdcctlError(
                "A query must be one statement that only reads, and on Snowflake it starts with SELECT, WITH or SHOW.",
                "To change the data, change it in the source.",
            )
        session = self._reader = self._reader or self._logins.reader()
        try:
            cursor = session.run(sql)
        except StatementFailed as error:
            missing = "does not exist" in error.said
            fix = "`cdcctl table list` names the views; one appears when its first copy is whole."
            raise CdcctlError(f"The query failed. {error.said}", fix if missing else error.fix) from None

        def rows() -> Iterator[list[Any]]:
            with session.explained():
                yield from ([_for_json(value) for value in row] for row in cursor)

        described = cursor.description
        return Result([column.name for column in described], [c.type_code in _NUMERIC for c in described], rows())

    def export(self, path: Path) -> int:
        names = self._logins.objects
        raise UsageError(
            "`export` copies a DuckDB warehouse, and this pipeline's is Snowflake.",
            f"Save a table with `cdcctl query --csv`, or all of them with CREATE DATABASE ... CLONE {names.database}.",
        )

    def digest(self, table: Shape | Output) -> Digest:
        names, landing = self._logins.objects, self._landings().topics.get(table.topic)
        if landing is None or not landing.applied:
            raise Incomparable("it has no view in Snowflake yet")
        with self._logins.owner() as session:
            if (rejected := objects.newly_rejected(session, landing, names)) > 0:
                self._logins.ask_for_audit()
                raise Incomparable(objects.why_rejected(rejected, landing, names))
        cells = {column.source_name: types.cell(quote(column.name), column.type) for column in views.columns(landing)}
        key = table.key if isinstance(table, Output) else [column.name for column in table.key_columns]
        return Digest(names.view(landing.view), cells, key, types.NUMBER)


def _for_json(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return "\\x" + value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # A Decimal's own text may have an exponent.
    return format(value, "f") if hasattr(value, "as_tuple") else str(value)
