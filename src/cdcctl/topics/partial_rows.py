"""Updates that left a large value alone. Postgres does not send it, and the connector looked it up later.

By then it may have been newer, or its row gone. So a header names such columns, and readers keep their own value.
"""

import base64
import binascii
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl
from confluent_kafka import Message

from cdcctl.clients.kafka import header
from cdcctl.tables.schema import TableSchema

_UNCHANGED_HEADER = "cdcctl.unchanged"
# Holds the change of a row that was gone, on a tombstone, since other consumers could not make it whole.
_CHANGE_HEADER = "cdcctl.change"
# Is given keys, as a frame of their columns, and the places of some columns. Returns those values by each key's number.
Fetch = Callable[[pl.DataFrame, Sequence[int]], Mapping[int, Sequence[Any]]]


def content(message: Message) -> bytes | None:
    """Its change event; None for a plain tombstone."""
    if (value := message.value()) is not None or (partial := header(message, _CHANGE_HEADER)) is None:
        return value
    try:
        return base64.b64decode(partial.removeprefix(b"avro:"))
    except binascii.Error:
        return partial


def unchanged(message: Message) -> str | None:
    """The columns' numbers, between spaces."""
    found = header(message, _UNCHANGED_HEADER)
    return found.removeprefix(b"columns:").decode(errors="replace") if found else None


class Filler:
    def __init__(self) -> None:
        # A change of key is a delete and then a create, which may be in the next batch.
        self._moved: dict[int, Any] | None = None

    def filled(self, changes: pl.DataFrame, table_schema: TableSchema, fetch: Fetch) -> pl.DataFrame:
        """With each unchanged value as the row had it: earlier among these changes, or else in the warehouse."""
        if "unchanged" not in changes.columns or changes["unchanged"].is_null().all():
            return changes
        places = {str(column.number): at for at, column in enumerate(table_schema.copied)}
        listed = [[places[n] for n in (text or "").split() if n in places] for text in changes["unchanged"]]
        wanted, names = sorted({at for each in listed for at in each}), [f"c{places[str(n)]}" for n in table_schema.key]
        keys = changes.select(pl.coalesce("after", "before").struct.unnest()).select(names)
        asked = keys.filter(changes["unchanged"].is_not_null()).unique()
        stored = fetch(asked, wanted)
        known = {key: dict(zip(wanted, stored[at], strict=True)) for at, key in enumerate(asked.rows()) if at in stored}
        values = {at: changes["after"].struct.field(f"c{at}").to_list() for at in wanted}
        for row, (op, key, kept) in enumerate(zip(changes["op"], keys.rows(), listed, strict=True)):
            if op == "d":
                self._moved = known.pop(key, None)
            else:
                former = self._moved if op == "c" else known.get(key)
                for at in kept if former else ():
                    values[at][row] = former[at]  # type: ignore[index]
                known[key] = {at: values[at][row] for at in wanted}
        fields = [
            pl.Series(f"c{at}", column, changes["after"].struct.field(f"c{at}").dtype) for at, column in values.items()
        ]
        return changes.with_columns(pl.col("after").struct.with_fields(fields))
