"""Registers the Avro schemas of shapes. Each request takes the registry a while, so many run side by side."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

from cdcctl.clients.registry import Registry
from cdcctl.tables.names import subject
from cdcctl.tables.schema import Shape
from cdcctl.topics import envelope


class SchemaRegistration:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._pool = ThreadPoolExecutor(8)
        self._begun: dict[int, tuple[Shape, Future[Shape]]] = {}

    @property
    def unfinished(self) -> list[Future[Shape]]:
        return [future for _, future in self._begun.values() if not future.done()]

    def begin(self, shape: Shape) -> Future[Shape]:
        if shape.id not in self._begun or self._begun[shape.id][0] != shape:
            self._begun[shape.id] = shape, self._pool.submit(self.register, shape)
        return self._begun[shape.id][1]

    def wait(self, seconds: float) -> None:
        wait(self.unfinished, seconds)

    def take(self, shape: Shape) -> Shape | None:
        """The shape with its schemas' ids, if they are there by now."""
        return self._begun.pop(shape.id)[1].result() if self.begin(shape).done() else None

    def register(self, shape: Shape) -> Shape:
        (value,) = self._registry.register(subject(shape.topic), envelope.value_schema(shape))
        if not shape.key:
            return shape.but(value_schema_id=value)
        # In this order, so that the rows' key is the subject's latest version.
        keys = envelope.marker_key_schema(shape), envelope.key_schema(shape)
        for_markers, for_rows = self._registry.register(subject(shape.topic, "key"), *keys)
        return shape.but(value_schema_id=value, marker_key_schema_id=for_markers, key_schema_id=for_rows)
