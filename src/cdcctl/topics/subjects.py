"""The registry's subjects and versions, and what changed between two of them."""

from dataclasses import dataclass
from typing import Any

from cdcctl.clients.registry import Registry, SchemaVersion
from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.tables import names

# What a reader of the second type can make of data written as the first, by Avro's rules.
_PROMOTIONS = {
    *(("int", wider) for wider in ("long", "float", "double")),
    *(("long", wider) for wider in ("float", "double")),
    ("float", "double"),
    ("string", "bytes"),
    ("bytes", "string"),
}


@dataclass(frozen=True)
class Field:
    name: str
    avro_type: str
    source_type: str | None
    optional: bool


@dataclass(frozen=True)
class Diff:
    subject: str
    from_version: int
    to_version: int
    added: list[Field]
    removed: list[Field]
    changed: list[tuple[Field, Field]]
    # Whether a consumer with the new schema can read records that were written with the old.
    backward_compatible: bool

    def lines(self) -> list[str]:
        def typed(field: Field) -> str:
            return f"{field.source_type} as {field.avro_type}" if field.source_type else field.avro_type

        if self.from_version == self.to_version:
            return [f"{self.subject}: nothing to compare version {self.to_version} with"]
        verdict = "backward compatible" if self.backward_compatible else "not backward compatible"
        return [
            f"{self.subject}, version {self.from_version} to {self.to_version}: {verdict}",
            *(f"+ {field.name}  {typed(field)}" for field in self.added),
            *(f"- {field.name}  {typed(field)}" for field in self.removed),
            *(f"~ {now.name}  {typed(was)} -> {typed(now)}" for was, now in self.changed),
        ]


def subject_for(home: Home, registry: Registry, name: str) -> str:
    """A subject's own name, a topic's, or a table's."""
    subjects = registry.subjects()
    if found := next((subject for subject in (name, names.subject(name)) if subject in subjects), None):
        return found
    try:
        tables = home.pipeline_state.read().find([name])
    except UsageError:
        raise UsageError(f"No subject or table is named {name}.", "`cdcctl schema list` names the subjects.") from None
    if len(tables) > 1:
        raise UsageError(
            f"{name} matches more than one table.", f"Name one of {', '.join(e.route.label for e in tables[:8])}."
        )
    return names.subject(tables[0].route.topic)


def version(registry: Registry, subject: str, number: int | None) -> SchemaVersion:
    """That version, or the latest."""
    versions = registry.versions(subject)
    if not versions or number not in (None, *versions):
        raise UsageError(f"{subject} has no version {number or 'yet'}.", f"Its versions are {versions}.")
    return registry.version(subject, number or versions[-1])


def fields(schema: Any) -> list[Field]:
    """A table's columns, from its envelope or its key."""
    listed = schema.get("fields", []) if isinstance(schema, dict) else []
    if listed and listed[0]["name"] == "before":
        listed = listed[0]["type"][1]["fields"]
    found = []
    for field in listed:
        type_ = field["type"][-1] if isinstance(field["type"], list) else field["type"]
        type_ = type_ if isinstance(type_, dict) else {"type": type_}
        source_type = type_.get("connect.parameters", {}).get("__debezium.source.column.type")
        found.append(Field(field["name"], type_["type"], source_type, optional="default" in field))
    return found


def diff(registry: Registry, subject: str, older: int | None, newer: int | None) -> Diff:
    new = version(registry, subject, newer)
    earlier = [number for number in registry.versions(subject) if number < new.version]
    old = version(registry, subject, older or (earlier[-1] if earlier else new.version))
    before, after = ({field.name: field for field in fields(side.schema)} for side in (old, new))
    added = [field for name, field in after.items() if name not in before]
    changed = [(before[name], field) for name, field in after.items() if before.get(name, field) != field]
    readable = all(
        was.avro_type == now.avro_type or (was.avro_type, now.avro_type) in _PROMOTIONS for was, now in changed
    )
    removed = [field for name, field in before.items() if name not in after]
    return Diff(
        subject, old.version, new.version, added, removed, changed, readable and all(field.optional for field in added)
    )
