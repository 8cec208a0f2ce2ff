"""Mends tables by difference: finds the rows that a warehouse has wrong, and has the connector send them again."""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator

import psycopg

from cdcctl.clients import postgres
from cdcctl.clients.kafka import Kafka
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder import mailbox
from cdcctl.folder.home import Home
from cdcctl.keeper.arrivals import Arrivals
from cdcctl.keeper.rounds import Rounds
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.state import TableState
from cdcctl.topics import written_keys
from cdcctl.topics.commands import Command, Damage, Progress
from cdcctl.verify import source_reader, table_scans
from cdcctl.warehouses.digests import Key

log = logging.getLogger(__name__)
# The stream waits while the connector looks up the keys of one turn.
_COMMAND_CHARACTERS = 50_000
_COMMANDS_A_TURN = 4
_RETRY_SECONDS = 10
_FEW_ROWS = 100_000


class _CopyInstead(Exception):
    """Says why."""


class Mender:
    def __init__(self, home: Home, kafka: Kafka, rounds: Rounds) -> None:
        self._home = home
        self._kafka = kafka
        self._rounds = rounds
        # By table, the last need that was answered.
        self._answered: dict[int, str] = {}
        self.pause = 0.5

    def run(self) -> None:
        self.pause = _RETRY_SECONDS
        for table_state in self._home.pipeline_state.read().followed if self._rounds.barriers.has_damage else ():
            progress, table_schema = self._progress(table_state), table_state.table_schema
            if progress and table_schema and (damage := progress.damage) and damage.serial is not None:
                arrivals = next((each for each in self._rounds.arrivals if _shows(each, table_state, progress)), None)
                if arrivals and self._answered.get(table_schema.id) != damage.token:
                    self._answer(table_state, damage, self._keys(table_schema, arrivals, progress, damage))
        self.pause = 0.1 if self._rounds.waiters else 1

    def _progress(self, table_state: TableState) -> Progress | None:
        return None if table_state.life.copy_reason else self._rounds.barriers.progress_of(table_state)

    def _answer(self, table_state: TableState, damage: Damage, keys: Iterator[Key]) -> None:
        route = table_state.route
        try:
            self._send(table_state, damage, keys)
        except (Unreachable, Unhealthy):
            raise
        except psycopg.OperationalError as error:
            raise Unreachable(
                f"The source failed while {route.label} was mended: {postgres.first_line(error)}.", "It is tried again."
            ) from error
        except (_CopyInstead, CdcctlError, psycopg.Error) as error:
            # An engine's message may quote a value.
            why = str(error) if isinstance(error, _CopyInstead) else "it could not be compared with the source"
            mailbox.send(self._home, mailbox.Request(type="unmendable", tables=[route.id], reason=why))
        self._answered[route.id] = damage.token

    def _keys(self, table_schema: TableSchema, arrivals: Arrivals, progress: Progress, damage: Damage) -> Iterator[Key]:
        if not table_schema.has_plain_key:
            raise _CopyInstead("a partition was truncated")
        if arrivals.deliveries[table_schema.topic].serial > progress.live_serial:
            raise _CopyInstead("the connector lost its place in it")
        with source_reader.reading(self._home) as source:
            for sums in table_scans.scans(source, arrivals.warehouse, table_schema, damage.bounds):
                if damage.bounds is None and sums.copy_rows > 2 * sums.source_rows + _FEW_ROWS:
                    raise _CopyInstead("most of its rows are gone from the source")
                yield from (suspect.key for suspect in sums.suspects())
        # The warehouse does not show these yet, so no comparison finds them.
        yield from written_keys.between(self._kafka, table_schema, progress.live_serial, damage.serial or 0)

    def _send(self, table_state: TableState, damage: Damage, keys: Iterator[Key]) -> None:
        command, count = Command(type="mend", table=table_state.route.id, token=damage.token), 0
        with connect_to_source(self._home) as connection:
            for number, batch in enumerate(_batches(keys), 1):
                self._emit(connection, command.but(keys=batch))
                count += len(batch)
                if number % _COMMANDS_A_TURN == 0 and not self._is_still_wanted(table_state, damage):
                    return
            self._emit(connection, command.but(last=True))
        log.info("Mended %s, of which %d rows were sent again or deleted", table_state.route.label, count)

    def _emit(self, connection: postgres.Connection, command: Command) -> None:
        epoch, secret = self._rounds.pipeline_state.epoch or "", self._home.secrets.read().signing
        with connection.transaction():
            xid = int(postgres.value(connection, "SELECT pg_current_xact_id()::text"))
            replication.emit(connection, [command.signed(epoch, xid, secret)])

    def _is_still_wanted(self, table_state: TableState, damage: Damage) -> bool:
        """Waits until the connector has taken the keys so far."""
        since = self._rounds.number
        with mailbox.waiting(self._home):
            while self._rounds.barriers.answered_round <= since:
                time.sleep(0.02)
        progress = self._progress(table_state)
        return bool(progress and progress.damage and progress.damage.token == damage.token)


def _shows(arrivals: Arrivals, table_state: TableState, progress: Progress) -> bool:
    """Whether the warehouse has the table as it last was live."""
    delivery = arrivals.deliveries.get(table_state.route.topic)
    if delivery is None or delivery.staged or delivery.fault or delivery.halt or delivery.blocked:
        return False
    is_in_step = (delivery.topic_id, delivery.generation) == (table_state.topic_id, progress.generation)
    return is_in_step and delivery.serial >= progress.live_serial


def _batches(keys: Iterable[Key]) -> Iterator[list[list[str]]]:
    texts, sized = itertools.tee([text or "" for text in key] for key in keys)
    totals = itertools.accumulate(sum(len(text) + 4 for text in key) for key in sized)
    for _, batch in itertools.groupby(zip(texts, totals, strict=True), lambda pair: pair[1] // _COMMAND_CHARACTERS):
        yield [key for key, _ in batch]
