"""One Iceberg table as it was last loaded, and the updates that a commit makes to its metadata."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import parse_transform
from pyiceberg.types import ListType

from cdcctl.warehouses.iceberg import types
from cdcctl.warehouses.iceberg.records import Field
from cdcctl.warehouses.iceberg.storage import relocated, storage_of

# Starts the name of each file that cdcctl writes.
FILE_PREFIX = "cdcctl-"
# The table's properties: whose it is, the id of its last commit, and what the loader goes on from.
PIPELINE, COMMIT, CHECKPOINT = "cdcctl.pipeline", "cdcctl.commit", "cdcctl.checkpoint"


@dataclass(frozen=True)
class Change:
    table: "CatalogTable"
    updates: tuple[update.TableUpdate, ...]

    @property
    def requirements(self) -> tuple[update.TableRequirement, ...]:
        """That no one else has changed its rows or columns. So a commit that is sent twice is refused once."""
        metadata = self.table.metadata
        return (
            update.AssertTableUUID(uuid=metadata.table_uuid),
            update.AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=metadata.current_snapshot_id),
            update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
        )


def set_main(snapshot: Snapshot) -> update.TableUpdate:
    fields = {"ref-name": MAIN_BRANCH, "type": SnapshotRefType.BRANCH, "snapshot-id": snapshot.snapshot_id}
    return update.SetSnapshotRefUpdate.model_validate(fields)


class CatalogTable:
    def __init__(self, loaded: Table, folder: Path | None) -> None:
        self.loaded = loaded
        self.name = loaded.name()[0], loaded.name()[-1]
        self.metadata = loaded.metadata
        self.snapshot = loaded.current_snapshot()
        self.commit = loaded.properties.get(COMMIT, "")
        self.storage = storage_of(loaded, folder)
        self.location = relocated(loaded.location(), folder)
        self.paths = load_location_provider(self.location, loaded.properties)
        self._last_id = self.metadata.last_column_id

    @property
    def is_moved(self) -> bool:
        return self.location != self.metadata.location

    def reserve(self, fields: Iterable[Field]) -> None:
        """A staged copy's fields have ids that the catalog does not know yet."""
        self._last_id = max([self._last_id, *(max(field.id, field.element_id) for field in fields)])

    def with_new_id(self, field: Field) -> Field:
        self.reserve(
            [field := field.but(id=self._last_id + 1, element_id=self._last_id + 2 if field.type.array else 0)]
        )
        return field

    def with_id(self, field: Field) -> Field:
        """For a new copy: the id of the present field of that name and type, if there is one."""
        for present in self.metadata.schema().fields:
            element_id = present.field_type.element_id if isinstance(present.field_type, ListType) else 0
            if (present.name, present.field_type) == (field.name, types.iceberg_type(field.type, element_id)):
                return field.but(id=present.field_id, element_id=element_id)
        return self.with_new_id(field)

    def schema_of(self, fields: Sequence[Field]) -> Schema:
        """With the id that a catalog will give it."""
        known = self.metadata.schemas
        new = types.schema_of(fields, max(schema.schema_id for schema in known) + 1)
        return next((schema for schema in known if schema == new), new)

    def spec_of(self, partition: tuple[str, Field] | None) -> PartitionSpec:
        """By a transform of a field, or by nothing."""
        known, wanted = self.metadata.partition_specs, [(partition[0], partition[1].id)] if partition else []
        for spec in known:
            if [(str(field.transform), field.source_id) for field in spec.fields] == wanted:
                return spec
        field_id = max(self.metadata.last_partition_id or 0, PARTITION_FIELD_ID_START - 1) + 1
        fields = [
            PartitionField(field.id, field_id, parse_transform(transform), f"_cdc_{transform}_{field.id}")
            for transform, field in ([partition] if partition else [])
        ]
        return PartitionSpec(*fields, spec_id=max(spec.spec_id for spec in known) + 1)

    def former_spec(self, spec_id: int) -> tuple[PartitionSpec, Schema]:
        """With a schema that has its columns."""
        spec = self.metadata.specs()[spec_id]
        sources = {field.source_id for field in spec.fields}
        return spec, next(schema for schema in reversed(self.metadata.schemas) if sources <= schema.field_ids)

    def updates(self, schema: Schema, spec: PartitionSpec, snapshot: Snapshot) -> list[update.TableUpdate]:
        metadata = self.metadata
        updates: list[update.TableUpdate] = [update.SetLocationUpdate(location=self.location)] if self.is_moved else []
        if metadata.schema_by_id(schema.schema_id) is None:
            updates += [update.AddSchemaUpdate(schema_=schema), update.SetCurrentSchemaUpdate(schema_id=-1)]
        elif schema.schema_id != metadata.current_schema_id:
            updates += [update.SetCurrentSchemaUpdate(schema_id=schema.schema_id)]
        if spec.spec_id not in metadata.specs():
            updates += [update.AddPartitionSpecUpdate(spec=spec), update.SetDefaultSpecUpdate(spec_id=-1)]
        elif spec.spec_id != metadata.default_spec_id:
            updates += [update.SetDefaultSpecUpdate(spec_id=spec.spec_id)]
        return [*updates, update.AddSnapshotUpdate(snapshot=snapshot), set_main(snapshot)]

    def change(self, updates: Sequence[update.TableUpdate], properties: Mapping[str, str]) -> Change:
        return Change(self, (*updates, update.SetPropertiesUpdate(updates=dict(properties))))
