"""The replication slots of jobs that read the source themselves. Their names say whose they are."""

from cdcctl.clients import postgres
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import JobSlot
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.patterns import literal

# Of Postgres's 63, some are left for what a script and its connector add.
_JOB_LETTERS = 24
_MATCHING = "FROM pg_replication_slots WHERE starts_with(slot_name, {})"


def name(home: Home, job: str, token: str) -> str:
    return f"{home.slot}_{token}_{job[:_JOB_LETTERS]}"


def _starting_with(connection: postgres.Connection, prefix: str) -> list[str]:
    return [slot for (slot,) in connection.execute(f"SELECT slot_name {_MATCHING.format('%s')} ORDER BY 1", [prefix])]


def find_all(home: Home) -> list[JobSlot]:
    with connect_to_source(home) as connection:
        slots = {slot: replication.slot(connection, slot) for slot in _starting_with(connection, f"{home.slot}_")}
    return [
        JobSlot(name=slot_name, active=bool(slot.active_pid), lost=slot.lost, retained_bytes=slot.retained_bytes)
        for slot_name, slot in slots.items()
        if slot
    ]


def drop(connection: postgres.Connection, prefix: str) -> None:
    for slot in _starting_with(connection, prefix):
        replication.drop_slot(connection, slot)


def drop_all(home: Home, connection: postgres.Connection) -> None:
    drop(connection, f"{home.slot}_")


def sql_to_drop_all(home: Home) -> list[str]:
    any_slot = any(state.run and state.run.slot for state in home.job_states.read().jobs.values())
    matching = _MATCHING.format(literal(f"{home.slot}_"))
    return [f"SELECT pg_drop_replication_slot(slot_name) {matching};"] if any_slot else []
