"""The keeper's round: compare what should flow with what does, mend the difference, and send a barrier."""

import time
from collections.abc import Sequence

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import Unhealthy
from cdcctl.folder import disk, mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.report import Moment, PurgeReport, Settled, TableReport
from cdcctl.keeper.barriers import BarrierTracker
from cdcctl.keeper.purger import Purger
from cdcctl.keeper.reconciler import Outcome, TableReconciler
from cdcctl.runtimes.base import Runtime
from cdcctl.source import publications, replication
from cdcctl.source.capture import Capture
from cdcctl.tables.names import history_schema
from cdcctl.tables.state import Repair, TableState
from cdcctl.tables.state_machine import DrillEnded, Outdated, ResyncAsked
from cdcctl.topics.commands import Command, Phase
from cdcctl.warehouses.base import Warehouse

_RESEND_SECONDS = 10
_ANSWER_SECONDS = 20


class Rounds:
    def __init__(
        self, home: Home, runtime: Runtime, warehouse: Warehouse, former_warehouses: Sequence[Warehouse]
    ) -> None:
        self._home = home
        self._runtime = runtime
        self._warehouse = warehouse
        self._source = postgres.Reconnecting(lambda: home.source_parameters, _ANSWER_SECONDS)
        self._pending: dict[int, str] = {}
        self.pipeline_state = home.pipeline_state.load()
        self.capture = Capture(home, runtime, self.pipeline_state)
        self.reconciler = TableReconciler(home, runtime.kafka, runtime.registry, self.pipeline_state)
        self.barriers = BarrierTracker(home, runtime.kafka, warehouse, self.pipeline_state)
        self._purger = Purger(home, runtime, warehouse, self.pipeline_state, self.barriers, former_warehouses)
        self.number = 0
        self.described_round = 0
        self.streaming_round = 0
        self.waiters: dict[str, int] = {}

    def run(self) -> None:
        self.number += 1
        moment = Moment(self.number, time.time())
        waiters = mailbox.waiters(self._home)
        awaited = bool(waiters - self.waiters.keys())
        self.waiters = {name: self.waiters.get(name, self.number) for name in waiters}
        try:
            self._take_requests()
            self._run(moment, awaited=awaited)
        except psycopg.Error as error:
            self._source.close()
            raise Unhealthy(
                f"The source failed a statement: {postgres.first_line(error)}.", "See `cdcctl source check`."
            ) from error
        finally:
            self.save()
            if self.pipeline_state.source_replaced:
                self.described_round = self.number

    def save(self) -> None:
        self._home.pipeline_state.save(self.pipeline_state)

    def _run(self, moment: Moment, *, awaited: bool) -> None:
        self.capture.slot = None
        self._runtime.renew_claim()
        connection, config = self._source.connection(), self._home.config.read()
        self.capture.check_source(connection)
        self._withdraw_unsent(connection)
        if config.owns_publication:
            publications.replace_publication(connection, config.publication, self.pipeline_state)
        publication = self.capture.ensure_publication(connection)
        snapshot = postgres.value(connection, "SELECT pg_current_snapshot()::text")
        outcome, followed = self.reconciler.discover(connection)
        if (full := disk.shortage(self._home)) or config.paused:
            self.capture.stop_connector()
            if full:
                raise full
            return
        self.capture.ensure_slot(connection, publication)
        self.capture.refuse_to_be_synchronous(connection)
        self.capture.ensure_connector()
        self.reconciler.describe(
            connection, followed, outcome, via_root=publication.via_root, described_before=self.capture.described_before
        )
        owed_for = self.barriers.owed_for
        wants_barrier = awaited or owed_for is None or owed_for > _RESEND_SECONDS
        self._send(connection, outcome, moment, snapshot, wants_barrier=wants_barrier)
        if all(
            table_state.life.copy_reason
            for table_state in self.pipeline_state.followed
            if table_state.route.id in outcome.pending
        ):
            self.capture.described_before = int(snapshot.partition(":")[0])
        if not outcome.incomplete:
            self.described_round = self.number
        if self.capture.has_flowed and self.capture.slot and self.capture.slot.active_pid:
            self.streaming_round = self.number
        if owed_for is not None:
            self.capture.restart_if_stalled(connection)
        self._purger.run(self.number)

    def _send(
        self, connection: postgres.Connection, outcome: Outcome, moment: Moment, snapshot: str, *, wants_barrier: bool
    ) -> None:
        pipeline_state = self.pipeline_state
        with connection.transaction():
            # If this keeper hangs, the source itself lets go of the tables, and settles what became of the commands.
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            self.reconciler.lock_altered(connection, outcome)
            self._pending = outcome.pending
            repairs = [repair for repair in pipeline_state.repairs if repair.table not in outcome.pending]
            commands = [*self.barriers.strays(), *outcome.commands, *self._repair_commands(repairs)]
            if outcome.commands or wants_barrier:
                barrier = self.barriers.barrier(moment, outcome.pending, complete=not outcome.incomplete)
                commands.append(barrier.but(snapshot=snapshot, pending=list(outcome.pending)))
            xid = int(postgres.value(connection, "SELECT pg_current_xact_id()::text")) if commands else 0
            pipeline_state.command_xid = xid if outcome.commands else None
            # Saved first: the loader and the next keeper must know of all that the connector may be told.
            self.save()
            self._runtime.renew_claim()
            secret = self._home.secrets.read().signing
            replication.emit(
                connection, (command.signed(pipeline_state.epoch or "", xid, secret) for command in commands)
            )
        pipeline_state.repairs = [repair for repair in pipeline_state.repairs if repair.table in outcome.pending]
        self._settle_commands(sent=True)

    def _withdraw_unsent(self, connection: postgres.Connection) -> None:
        """Finds out what became of the commands of a round that failed, or of a keeper that was killed."""
        xid = self.pipeline_state.command_xid
        sent = xid is not None and replication.has_committed(connection, xid)
        if sent is None:
            raise Unhealthy("The keeper's last transaction is still open in the source.", "It ends within seconds.")
        self._settle_commands(sent=sent)

    def _settle_commands(self, *, sent: bool) -> None:
        for table_state in self.pipeline_state.tables:
            if not sent:
                table_state.withdraw_command()
            table_state.before_command = None
        self.pipeline_state.command_xid = None

    def _take_requests(self) -> None:
        table_states = {table_state.route.id: table_state for table_state in self.pipeline_state.tables}
        with mailbox.received(self._home) as requests:
            for request in requests:
                if request.type == "repair":
                    self.pipeline_state.repairs += [Repair(table=table, keys=request.keys) for table in request.tables]
                elif request.type == "recopy":
                    for table in request.tables:
                        table_states[table].tell(Outdated("a reader needs all of its rows again"))
                elif request.type == "allow":
                    for table in request.tables:
                        self.reconciler.hidden_columns.allow(table_states[table], request.columns)
                elif request.type == "purge":
                    for table in request.tables:
                        table_states[table].begin_purge(None)
                elif request.type == "forget":
                    for table in request.tables:
                        table_states[table].begin_forgetting(request.row)
                elif request.type == "forget-healing":
                    for table_state in table_states.values():
                        table_state.tell(DrillEnded())
                else:
                    for table in request.tables:
                        table_states[table].tell(ResyncAsked())
                    self.capture.accept_source()
            if requests:
                self.save()

    def _repair_commands(self, repairs: list[Repair]) -> list[Command]:
        table_schemas = {
            table_state.route.id: table_state.table_schema
            for table_state in self.pipeline_state.followed
            if not table_state.purging
        }
        return [
            Command(type="repair", table=repair.table, table_schema=table_schemas[repair.table], keys=repair.keys)
            for repair in repairs
            if table_schemas.get(repair.table)
        ]

    def tables(self) -> list[TableReport]:
        listed = (table_state for table_state in self.pipeline_state.tables if table_state.status != "removed")
        return sorted(map(self._table, listed), key=lambda table: (table.schema_name, table.name))

    def _table(self, table_state: TableState) -> TableReport:
        route, table_schema = table_state.route, table_state.table_schema
        progress, delivery = self.barriers.progress.get(route.id), self.barriers.deliveries.get(route.topic)
        progress = progress if progress and table_schema and progress.generation == table_schema.generation else None
        rebuilding = bool(delivery and table_schema and delivery.generation < table_schema.generation)
        live = (
            table_state.life.whole
            and not rebuilding
            and not table_state.life.stop_reason
            and not (progress and progress.phase == Phase.COPYING)
        )
        followed = table_state.status == "followed"
        settled = self.barriers.settled.get(route.id, Settled()).moment if live else Moment()
        size = self.reconciler.sizes.get(route.id)
        in_step = progress and delivery and delivery.generation == progress.generation
        return TableReport(
            **route.model_dump(exclude={"id"}),
            label=route.label,
            state="stopped"
            if table_state.status == "stopped"
            else "dropped"
            if not followed
            else "live"
            if live
            else "copying",
            reason=table_state.life.reason
            if not followed
            else self._pending.get(route.id) or table_state.life.copy_reason,
            copies=table_state.life.copies,
            columns={column.name: column.target for column in table_schema.copied} if table_schema else {},
            widened=delivery.widened if delivery else [],
            history=(history_schema(route.target_schema), route.target_name)
            if table_schema and table_schema.key and self._home.selection.keeps_history(route.schema_name, route.name)
            else None,
            held_back=self.reconciler.hidden_columns.held_back(table_state),
            purge=PurgeReport(
                columns=table_state.purge.columns, finished_at=None if table_state.purging else table_state.purge.at
            )
            if table_state.purge and table_state.purge.columns and not table_state.purge.whole
            else None,
            rows_copied=progress.rows_copied if progress and not live else None,
            rows_estimated=size.rows if size and not live else None,
            lag=max(0, progress.serial - delivery.serial) if progress and delivery and in_step else None,
            settled_round=settled.round,
            settled_at=settled.at,
        )
