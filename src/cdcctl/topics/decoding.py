"""Decodes a table's records by the column: many are joined into one Avro file, and read at once."""

import io
import json
import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa
from polars.exceptions import PanicException
from polars_avro._avro_rs import AvroSource
from polars_avro._source import seekable_factory

from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope

Field = dict[str, Any]

# Follows each record. Cut or trailing bytes move it, and so cannot pass unseen into the next record.
_SEAM = secrets.token_bytes(8)
_SYNC = bytes(16)
# After the wire format's prefix: no `before`, and an `after`.
_NEW_ROW = b"\0\2"
_ABOUT = ["op", "generation", "serial", "ts_ms", "lsn"]
_AFTER_THE_ROWS: list[Field] = [
    *envelope.SOURCE_FIELDS,
    {"name": "op", "type": "string"},
    {"name": "sent_ms", "type": "long"},
]


def _long(number: int) -> bytes:
    return envelope.write("long", number)


def _fixed(name: str, size: int) -> Field:
    return {"name": name, "type": {"type": "fixed", "name": f"{name}_bytes", "size": size}}


def _repeats(column: pa.Array, value: bytes) -> bool:
    """As one text, since comparing them one by one takes a third as long as decoding."""
    return bool(column.buffers()[1].slice(0, len(column) * len(value)).to_pybytes() == value * len(column))


class _Layout:
    """Reads records that follow one another in some bytes."""

    def __init__(self, fields: list[Field], wanted: list[str]) -> None:
        schema = json.dumps({"type": "record", "name": "change", "fields": fields}).encode()
        self._header = b"Obj\1" + _long(1) + _long(11) + b"avro.schema" + _long(len(schema)) + schema + b"\0" + _SYNC
        self._wanted = wanted

    def read(self, body: bytes, count: int) -> pa.RecordBatch | None:
        file = io.BytesIO(b"".join([self._header, _long(count), _long(len(body)), body, _SYNC]))
        try:
            # The first batch only: read_avro would go on, and spin for ever on bytes that trail the last record.
            # And not as string views, which would make each null an empty text.
            batches = AvroSource([seekable_factory(file)], False, False).batch_iter(count, self._wanted)
            batch = pa.record_batch(next(iter(batches)))
        except (Exception, PanicException):  # polars-avro does not export its errors' class.
            return None
        return batch if len(batch) == count else None


def _of_values(columns: list[Field]) -> _Layout:
    """The envelope, between the wire format's prefix and the seam."""
    rows: list[Field] = [
        {"name": name, "type": ["null", {"type": "record", "name": f"{name}_row", "fields": columns}]}
        for name in ("before", "after")
    ]
    fields = [_fixed("prefix", envelope.PREFIX_BYTES), *rows, *_AFTER_THE_ROWS, _fixed("seam", len(_SEAM))]
    return _Layout(fields, ["prefix", "before", "after", *_ABOUT, "seam"])


def _of_records(columns: list[Field], *, keyed: bool) -> _Layout:
    """Kafka frames a record with the same kind of integers as Avro has, so the frame is just more fields."""
    frame: list[Field] = [
        {"name": "record_bytes", "type": "long"},
        _fixed("attributes", 1),
        {"name": "time_delta", "type": "long"},
        {"name": "offset_delta", "type": "long"},
        # A missing key is the length -1.
        {"name": "key", "type": "bytes" if keyed else "long"},
        {"name": "value_bytes", "type": "long"},
    ]
    prefix = _fixed("prefix", envelope.PREFIX_BYTES + len(_NEW_ROW))
    fields = [*frame, prefix, *columns, *_AFTER_THE_ROWS, _fixed("headers", 1)]
    return _Layout(fields, ["offset_delta", "prefix", *(column["name"] for column in columns), *_ABOUT, "headers"])


class Decoder:
    """Its frames name the columns by position: c0, c1 and so on."""

    def __init__(self, table_schema: TableSchema) -> None:
        self._table_schema = table_schema
        self._prefix = envelope.prefix(table_schema.value_schema_id)
        self._columns: list[Field] = [
            {"name": f"c{index}", "type": ["null", column.wire]} for index, column in enumerate(table_schema.copied)
        ]
        self._values = _of_values(self._columns)

    @cached_property
    def _records(self) -> _Layout:
        return _of_records(self._columns, keyed=bool(self._table_schema.key))

    def decode(self, values: Sequence[bytes]) -> tuple[pl.DataFrame | None, dict[int, str]]:
        """The records that can be read, and by their place, why each of the others cannot."""
        if (frame := self._all_or_none(values)) is not None:
            return frame, {}
        if len(values) == 1:
            return None, {0: self._why_unreadable(values[0])}
        half = len(values) // 2
        (first, early), (second, late) = self.decode(values[:half]), self.decode(values[half:])
        frames = [frame for frame in (first, second) if frame is not None]
        return pl.concat(frames) if frames else None, early | {half + place: why for place, why in late.items()}

    def _all_or_none(self, values: Sequence[bytes]) -> pl.DataFrame | None:
        if not values[0].startswith(self._prefix):
            return None
        batch = self._values.read(_SEAM.join([*values, b""]), len(values))
        if batch is None or not (_repeats(batch["prefix"], self._prefix) and _repeats(batch["seam"], _SEAM)):
            return None
        return pl.DataFrame(batch.drop_columns(["prefix", "seam"]))

    def decode_batch(self, records: bytes, count: int) -> pa.RecordBatch | None:
        """Of one of Kafka's record batches. None unless each record has a new row alone, and no header."""
        batch = self._records.read(records, count)
        if batch is None or not (
            _repeats(batch["prefix"], self._prefix + _NEW_ROW) and _repeats(batch["headers"], b"\0")
        ):
            return None
        if not batch["offset_delta"].equals(pa.arange(0, count)):
            return None
        after = batch.select([column["name"] for column in self._columns]).to_struct_array()
        about = {name: batch[name] for name in _ABOUT}
        return pa.record_batch({"before": pa.nulls(count, after.type), "after": after, **about})

    def _why_unreadable(self, value: bytes) -> str:
        try:
            schema_id = envelope.schema_id(value)
            if not value.startswith(self._prefix):
                return f"its schema id, {schema_id}, is not this table's"
            envelope.Reader(envelope.value_schema(self._table_schema)).read(value)
        except envelope.Unreadable as error:
            return str(error)
        return "it does not follow its schema"
