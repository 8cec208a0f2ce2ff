"""The keeper's record of what it has told the connector, and of the names that it has given out."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cdcctl.errors import UsageError
from cdcctl.tables import names
from cdcctl.tables.known_tables import KnownTable
from cdcctl.tables.patterns import matches
from cdcctl.tables.purge import Purge
from cdcctl.tables.schema import ColumnNames, TableRoute, TableSchema
from cdcctl.tables.source_table import SourceTable
from cdcctl.tables.state_machine import CommandLost, Life, Purged, TableEvent, TableStatus, advance
from cdcctl.value import Value


def _from_format_1(fields: Any) -> Any:
    """The first format had the state machine's fields beside the others, and some under other names."""
    if not isinstance(fields, dict) or "due" not in fields:
        return fields
    life = {name: fields[name] for name in Life.model_fields if name in fields}
    generation = fields["shape"]["generation"] if fields["shape"] else 0
    renamed = {"copy_reason": fields["due"], "stop_reason": fields.get("halt"), "generation": generation}
    return fields | {"life": life | renamed}


class BeforeCommand(Value):
    """What the connector had been told of a table, before a command that may not reach it."""

    seen: SourceTable | None
    memberships: dict[int, str]
    table_schema: TableSchema | None = Field(alias="shape")
    life: Life
    former_epoch: str | None = None

    _migrate = model_validator(mode="before")(_from_format_1)


class Repair(Value):
    table: int
    keys: list[list[str]]


class TableState(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, defer_build=True)

    route: TableRoute = Field(alias="place")
    # Changed by `tell` alone.
    life: Life = Life()
    topic_id: str | None = None
    column_names: dict[str, ColumnNames] = {}
    seen: SourceTable | None = None
    memberships: dict[int, str] = {}
    table_schema: TableSchema | None = Field(None, alias="shape")
    # While a command may not have reached the source's log: what holds if it has not.
    before_command: BeforeCommand | None = None
    # In which the connector last wrote it, if its slot has been given up since.
    former_epoch: str | None = None
    # Of the table that last had this name.
    oid: int = 0
    # The last one, under way or done.
    purge: Purge | None = None

    _migrate = model_validator(mode="before")(_from_format_1)

    def tell(self, event: TableEvent) -> None:
        self.life = advance(self.life, event)

    @property
    def status(self) -> TableStatus:
        return self.life.status

    @property
    def purging(self) -> bool:
        return self.purge is not None and self.purge.stage != "done"

    @property
    def awaits_copy_after_purge(self) -> bool:
        return self.purge is not None and self.life.whole_generation <= self.purge.generation

    def begin_purge(self, numbers: Collection[int] | None) -> None:
        """Of these columns, or of the whole table. It takes in a purge that is under way."""
        columns = self.table_schema.copied if self.table_schema else []
        gone = [column for column in columns if numbers is None or column.number in numbers]
        purge = self.purge if self.purge and self.purging else Purge()
        purge.whole, purge.kept = numbers is None, [column.target for column in columns if column not in gone]
        purge.columns += [column.name for column in gone]
        purge.has_key_column |= any(column.number in self.table_schema.key for column in gone if self.table_schema)
        self.table_schema = self.table_schema and self.table_schema.without(gone)
        if purge.whole and self.table_schema:
            self.table_schema = self.table_schema.but(kept=[])
        self.restart_purge(purge)
        self.tell(Purged(whole=purge.whole))

    def begin_forgetting(self, key: dict[str, str] | None) -> None:
        """One row's past, or without a key the whole history. The topic holds that past too, so it is made anew."""
        if not (self.purge and self.purging and self.purge.whole):
            self.begin_purge(())
        assert self.purge is not None
        self.purge.history |= key is None
        self.purge.keys += [key] if key else []

    def restart_purge(self, purge: Purge) -> None:
        self.purge = Purge(**purge.model_dump(exclude={"id", "stage", "generation"}), generation=self.life.generation)
        self.seen = None
        self.tell(Purged(whole=False))

    def prepare_command(self) -> None:
        self.before_command = BeforeCommand(
            seen=self.seen,
            memberships=self.memberships,
            table_schema=self.table_schema,
            life=self.life,
            former_epoch=self.former_epoch,
        )

    def withdraw_command(self) -> None:
        """Goes back to before it, so that the next look sends it again. A copy that is due since stays so."""
        told, self.before_command = self.before_command, None
        if told:
            self.seen, self.memberships, self.table_schema = told.seen, told.memberships, told.table_schema
            self.former_epoch = told.former_epoch or self.former_epoch
            self.tell(CommandLost(told.life))


class PipelineState(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, defer_build=True)

    # Changes with the slot. The connector's state, and commands, count in their own epoch only.
    epoch: str | None = None
    publication_oid: int | None = None
    commits_topic_id: str | None = None
    # Set while the source is not the one that was copied.
    source_replaced: str | None = Field(None, alias="estranged")
    applied_connectors: dict[str, str] = {}
    tables: list[TableState] = Field([], alias="entries")
    repairs: list[Repair] = []
    # The transaction that writes the tables' commands, once it has begun.
    command_xid: int | None = None
    # By table oid and column number: names under which a column was hidden, so that a rename cannot bare it.
    hidden_as: dict[str, list[tuple[str, str, str]]] = {}
    # By oid. None until the first look.
    known_tables: dict[int, KnownTable] | None = None
    # By each warehouse's place: the tables from before it was added, which have yet to reach it.
    unfilled: dict[str, list[int]] = {}

    def use_warehouses(self, places: Collection[str]) -> None:
        everything = [table_state.route.id for table_state in self.followed]
        self.unfilled = {place: self.unfilled.get(place, list(everything)) for place in places}

    def enter(self, schema_name: str, name: str, prefix: str, job_names: Collection[str]) -> TableState:
        routes = [table_state.route for table_state in self.tables]
        schemas = {route.schema_name: route.target_schema for route in routes}
        schema = schemas.get(schema_name) or names.warehouse_schema(schema_name, schemas.values())
        neighbours = [route.target_name for route in routes if route.target_schema == schema]
        if schema.lower() == names.JOBS_SCHEMA:
            neighbours += job_names
        route = TableRoute(
            id=len(routes) + 1,
            schema_name=schema_name,
            name=name,
            topic=names.topic_name(prefix, schema_name, name, (route.topic for route in routes)),
            target_schema=schema,
            target_name=names.warehouse_table(name, neighbours),
        )
        self.tables.append(TableState(route=route))
        return self.tables[-1]

    def find(self, patterns: list[str]) -> list[TableState]:
        """The listed tables that match, or all of them. A pattern that matches none is an error."""
        listed = [table_state for table_state in self.tables if table_state.status != "removed"]
        chosen: dict[int, TableState] = {}
        for pattern in patterns or ["*"]:
            found = {e.route.id: e for e in listed if matches(pattern, e.route.schema_name, e.route.name)}
            if patterns and not found:
                raise UsageError(f"No table of this pipeline matches {pattern}.", "`cdcctl table list` names them.")
            chosen |= found
        return list(chosen.values())

    def to_purge_from_warehouse(self, done: Collection[str]) -> list[TableState]:
        return [e for e in self.tables if e.purge and e.purge.stage == "warehouse" and e.purge.id not in done]

    @property
    def followed(self) -> list[TableState]:
        return [table_state for table_state in self.tables if table_state.life.status == "followed"]
