"""Registers the Avro schemas of schemas. Each request takes the registry a while, so many run side by side."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

from cdcctl.clients.registry import Registry
from cdcctl.tables.names import subject
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope


class SchemaRegistration:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._pool = ThreadPoolExecutor(8)
        self._begun: dict[int, tuple[TableSchema, Future[TableSchema]]] = {}

    @property
    def unfinished(self) -> list[Future[TableSchema]]:
        return [future for _, future in self._begun.values() if not future.done()]

    def begin(self, table_schema: TableSchema) -> Future[TableSchema]:
        if table_schema.id not in self._begun or self._begun[table_schema.id][0] != table_schema:
            self._begun[table_schema.id] = table_schema, self._pool.submit(self.register, table_schema)
        return self._begun[table_schema.id][1]

    def wait(self, seconds: float) -> None:
        wait(self.unfinished, seconds)

    def take(self, table_schema: TableSchema) -> TableSchema | None:
        """The schema with its schemas' ids, if they are there by now."""
        return self._begun.pop(table_schema.id)[1].result() if self.begin(table_schema).done() else None

    def register(self, table_schema: TableSchema) -> TableSchema:
        (value,) = self._registry.register(subject(table_schema.topic), envelope.value_schema(table_schema))
        if not table_schema.key:
            return table_schema.but(value_schema_id=value)
        # In this order, so that the rows' key is the subject's latest version.
        keys = envelope.marker_key_schema(table_schema), envelope.key_schema(table_schema)
        for_markers, for_rows = self._registry.register(subject(table_schema.topic, "key"), *keys)
        return table_schema.but(value_schema_id=value, marker_key_schema_id=for_markers, key_schema_id=for_rows)
