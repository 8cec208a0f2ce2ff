"""The keeper's state on disk. Among thousands of tables few change at a time, so only those are parsed or spelt out."""

import copy
import operator
from pathlib import Path

import msgspec
from pydantic import ValidationError

from cdcctl.folder.files import Document
from cdcctl.tables.state import PipelineState, TableState

_TABLES = "entries"
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Dumped:
    def __init__(self, table_state: TableState) -> None:
        self.text = msgspec.Raw(table_state.model_dump_json())
        self._fields = list(vars(table_state).values())
        # The others are frozen.
        self._contents = dict(table_state.column_names), dict(table_state.memberships), copy.deepcopy(table_state.purge)

    def is_of(self, table_state: TableState) -> bool:
        contents = table_state.column_names, table_state.memberships, table_state.purge
        return all(map(operator.is_, vars(table_state).values(), self._fields)) and contents == self._contents


class StateFile(Document[PipelineState]):
    def __init__(self, path: Path) -> None:
        super().__init__(path, PipelineState)
        self._parsed: dict[bytes, TableState] = {}
        self._dumped: dict[int, _Dumped] = {}

    def _parse_shared(self, content: bytes) -> PipelineState:
        try:
            fields, known = _fields(content), self._parsed
            texts = list(map(bytes, _items(fields.pop(_TABLES, b"[]"))))
            self._parsed = parsed = {text: known.get(text) or TableState.model_validate_json(text) for text in texts}
            pipeline_state = PipelineState.model_validate_json(msgspec.json.encode(fields))
        except (msgspec.DecodeError, ValidationError):
            return self._parse(content)  # It says where the damage is.
        pipeline_state.tables = [parsed[text] for text in texts]
        return pipeline_state

    def _dump(self, value: PipelineState) -> bytes:
        fields = _fields(value.model_dump_json(exclude={"tables"}))
        return msgspec.json.encode({**fields, _TABLES: list(map(self._text, value.tables))})

    def _text(self, table_state: TableState) -> msgspec.Raw:
        known = self._dumped.get(table_state.route.id)
        if known is None or not known.is_of(table_state):
            known = self._dumped[table_state.route.id] = _Dumped(table_state)
        return known.text
