"""Decodes a table's records by the column: many are joined into one Avro file, and read at once."""

import io
import json
import secrets
from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa
from polars.exceptions import PanicException
from polars_avro._avro_rs import AvroSource
from polars_avro._source import seekable_factory

from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope

# Follows each record. Cut or trailing bytes move it, and so cannot pass unseen into the next record.
_SEAM = secrets.token_bytes(8)
_SYNC = bytes(16)
_WANTED = ["before", "after", "op", "generation", "serial", "ts_ms", "lsn", "seam"]


def _long(number: int) -> bytes:
    return envelope.write("long", number)


def _flat_schema(table_schema: TableSchema) -> dict[str, Any]:
    """The envelope's layout, with names by position, between the wire format's prefix and the seam."""

    def row(name: str) -> dict[str, Any]:
        fields = [
            {"name": f"c{index}", "type": ["null", column.wire]} for index, column in enumerate(table_schema.copied)
        ]
        return {"name": name, "type": ["null", {"type": "record", "name": f"{name}_row", "fields": fields}]}

    def fixed(name: str, size: int) -> dict[str, Any]:
        return {"name": name, "type": {"type": "fixed", "name": f"{name}_bytes", "size": size}}

    rest = [{"name": "op", "type": "string"}, {"name": "sent_ms", "type": "long"}, fixed("seam", len(_SEAM))]
    fields = [fixed("prefix", envelope.PREFIX_BYTES), row("before"), row("after"), *envelope.SOURCE_FIELDS, *rest]
    return {"type": "record", "name": "change", "fields": fields}


class Decoder:
    def __init__(self, table_schema: TableSchema) -> None:
        self._prefix = envelope.prefix(table_schema.value_schema_id)
        self._reader = envelope.Reader(envelope.value_schema(table_schema))
        schema = json.dumps(_flat_schema(table_schema)).encode()
        self._header = b"Obj\1" + _long(1) + _long(11) + b"avro.schema" + _long(len(schema)) + schema + b"\0" + _SYNC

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
        body = _SEAM.join([*values, b""])
        if body.startswith(self._prefix) + body.count(_SEAM + self._prefix) != len(values):
            return None
        file = io.BytesIO(b"".join([self._header, _long(len(values)), _long(len(body)), body, _SYNC]))
        try:
            # The first batch only: read_avro would go on, and spin for ever on bytes that trail the last record.
            batches = AvroSource([seekable_factory(file)], False, False).batch_iter(len(values), _WANTED)
            batch = pa.record_batch(next(iter(batches)))
        except (Exception, PanicException):  # polars-avro does not export its errors' class.
            return None
        # As one text, since comparing them one by one takes a third as long as decoding.
        seams = batch.column("seam").buffers()[1].slice(0, len(batch) * len(_SEAM)).to_pybytes()
        return pl.DataFrame(batch.drop_columns("seam")) if seams == _SEAM * len(values) else None

    def _why_unreadable(self, value: bytes) -> str:
        try:
            schema_id = envelope.schema_id(value)
            if not value.startswith(self._prefix):
                return f"its schema id, {schema_id}, is not this table's"
            self._reader.read(value)
        except envelope.Unreadable as error:
            return str(error)
        return "it does not follow its schema"
