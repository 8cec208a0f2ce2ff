"""`table forget`: erases one row's past, or a table's whole history."""

from collections.abc import Sequence

import psycopg

from cdcctl.clients.postgres import first_line
from cdcctl.errors import Unhealthy, UsageError
from cdcctl.folder import mailbox, waiting
from cdcctl.folder.home import Home
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import TableSchema, keyed_hash
from cdcctl.tables.state import TableState

_PATIENCE = 300


def find(home: Home, pattern: str, pairs: Sequence[str]) -> tuple[TableState, dict[str, str] | None]:
    """The table, and the row's key as the warehouse has it."""
    if home.config.read().paused:
        raise Unhealthy("The pipeline is paused, and this needs the connector.", "Run `cdcctl resume` first.")
    table_state, *others = home.pipeline_state.read().find([pattern])
    if others:
        raise UsageError(f"{pattern} matches more than one table.", f"Name one, such as {table_state.route.label}.")
    if not pairs:
        return table_state, None
    table_schema = table_state.table_schema
    given = {name.strip().strip('"'): text for name, _, text in (pair.partition("=") for pair in pairs)}
    if table_schema is None or not table_schema.key:
        raise UsageError(f"{table_state.route.label} has no key.", "Use --all to erase its topic's past.")
    if given.keys() != {column.name for column in table_schema.key_columns} or not all("=" in pair for pair in pairs):
        wanted = " ".join(f"--key {column.name}=VALUE" for column in table_schema.key_columns)
        raise UsageError(f"That is not the key of {table_state.route.label}.", f"Give {wanted}.")
    if table_state.status == "followed":
        given = _as_the_source_spells(home, table_schema, given)
    hashing = home.secrets.read().hashing
    return table_state, {
        column.target: keyed_hash(hashing, given[column.name]) if column.treatment == "hash" else given[column.name]
        for column in table_schema.key_columns
    }


def _as_the_source_spells(home: Home, table_schema: TableSchema, key: dict[str, str]) -> dict[str, str]:
    """The row must be gone from there, or the new copy would bring it back."""
    relation = table_schema.relation()
    # This gives each text its column's base type, with no cast that could run another role's code.
    typed = {
        name: f"coalesce({literal(text)}, (SELECT {quote(name)} FROM {relation} LIMIT 0))" for name, text in key.items()
    }
    same = " AND ".join(f"{quote(name)} = {value}" for name, value in typed.items())
    with connect_to_source(home) as connection:
        connection.execute("SELECT set_config('search_path', %s, false)", [table_schema.search_path])
        try:
            picks = ", ".join(f"concat({value})" for value in typed.values())
            ((is_there, *texts),) = connection.execute(f"SELECT EXISTS (SELECT FROM {relation} WHERE {same}), {picks}")
        except psycopg.DataError as error:
            raise UsageError(f"That is no key of {table_schema.label}: {first_line(error)}.", "Correct it.") from None
    if is_there:
        raise UsageError(f"The source still has that row of {table_schema.label}.", "Delete it there first.")
    return dict(zip(key, texts, strict=True))


def forget(home: Home, table_state: TableState, row: dict[str, str] | None) -> None:
    route = table_state.route
    # What the warehouse has not read goes with the topic, and would be missing from the other rows' history.
    waiting.wait(home, _PATIENCE, [route.label])
    mailbox.send(home, mailbox.Request(type="forget", tables=[route.id], row=row))
    waiting.await_keeper(
        home,
        lambda report, since: report.described_round >= since and (route.schema_name, route.name) not in report.purging,
        "finished erasing",
    )
