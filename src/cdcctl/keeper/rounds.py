"""The keeper's round: compare what should flow with what does, mend the difference, and send a barrier."""

import time
from collections.abc import Sequence

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import Unhealthy
from cdcctl.folder import disk, mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.report import Moment, Settled, TableReport
from cdcctl.keeper import refills, table_reports
from cdcctl.keeper.arrivals import Arrivals
from cdcctl.keeper.barriers import Barrier, BarrierTracker
from cdcctl.keeper.purger import Purger
from cdcctl.keeper.reconciler import Outcome, TableReconciler
from cdcctl.keeper.table_topics import TableTopics
from cdcctl.runtimes.base import Runtime
from cdcctl.source import publications, replication
from cdcctl.source.capture import Capture
from cdcctl.tables.state import Repair
from cdcctl.tables.state_machine import DrillEnded, MendAsked, Outdated, ResyncAsked
from cdcctl.topics.commands import Command
from cdcctl.warehouses.base import Warehouse

_RESEND_SECONDS = 10
_ANSWER_SECONDS = 20


class Rounds:
    def __init__(
        self, home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], former_warehouses: Sequence[Warehouse]
    ) -> None:
        self._home = home
        self._runtime = runtime
        self._source = postgres.Reconnecting(lambda: home.source_parameters, _ANSWER_SECONDS)
        self._pending: dict[int, str] = {}
        self.pipeline_state = home.pipeline_state.load()
        self.capture = Capture(home, runtime, self.pipeline_state)
        self.reconciler = TableReconciler(home, runtime.registry, self.pipeline_state)
        self._topics = TableTopics(runtime.kafka)
        self.pipeline_state.use_warehouses([warehouse.place for warehouse in warehouses])
        self.arrivals = [Arrivals(warehouse, runtime.kafka, self.pipeline_state) for warehouse in warehouses]
        self.barriers = BarrierTracker(home, runtime.kafka, self.pipeline_state, self._expect)
        self._purger = Purger(home, runtime, warehouses, self.pipeline_state, self.barriers, former_warehouses)
        self._saved_lives: object = None
        # By table, as of the last round.
        self._held_back: dict[int, dict[str, str]] = {}
        self.number = 0
        self.described_round = 0
        self.streaming_round = 0
        self.waiters: dict[str, int] = {}

    def _expect(self, barrier: Barrier) -> None:
        for arrivals in self.arrivals:
            arrivals.expect(barrier)

    def settled_topics(self) -> dict[int, Settled]:
        """By table, how current its topic is known to be: as current as the warehouse that is furthest."""
        found = [pair for each in self.arrivals for pair in (*each.settled.items(), *each.passed_over.items())]
        return dict(sorted(found, key=lambda pair: pair[1].moment.round))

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
            self._held_back = {}
            self.save()
            if self.pipeline_state.source_replaced:
                self.described_round = self.number

    def save(self) -> None:
        self._home.pipeline_state.save(self.pipeline_state)
        self._saved_lives = self._lives()

    def _lives(self) -> object:
        unfilled = [len(tables) for tables in self.pipeline_state.unfilled.values()]
        return unfilled, [table_state.life for table_state in self.pipeline_state.tables]

    def save_lives(self) -> None:
        """Between rounds nothing else changes, and the whole state takes long to compare."""
        if self._lives() != self._saved_lives:
            self.save()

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
        refills.run(connection, self.pipeline_state, self.arrivals, self._home.settings.heal_max_gb)
        outcome, followed = self.reconciler.discover(connection)
        if (full := disk.shortage(self._home)) or config.paused:
            self.capture.stop_connector()
            if full:
                raise full
            return
        self.capture.ensure_slot(connection, publication)
        self.capture.refuse_to_be_synchronous(connection)
        self.capture.ensure_connector()
        owed_for = self.barriers.owed_for
        is_at_rest = self.barriers.quiet and owed_for is None and not self.waiters
        self._topics.ensure([table_state for table_state, _ in followed], is_at_rest=is_at_rest)
        self.reconciler.describe(
            connection, followed, outcome, via_root=publication.via_root, described_before=self.capture.described_before
        )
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
                elif request.type == "unmendable":
                    for table in request.tables:
                        table_states[table].tell(Outdated(request.reason, fault=True))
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
                        table_states[table].tell(MendAsked() if request.type == "mend" else ResyncAsked())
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

    def tables(self) -> list[list[TableReport]]:
        """For each warehouse."""
        listed = [table_state for table_state in self.pipeline_state.tables if table_state.status != "removed"]
        listed.sort(key=lambda table_state: (table_state.route.schema_name, table_state.route.name))
        selection, found = self._home.selection, [list[TableReport]() for _ in self.arrivals]
        for table_state in listed:
            route, progress = table_state.route, self.barriers.progress_of(table_state)
            if route.id not in self._held_back:
                self._held_back[route.id] = self.reconciler.hidden_columns.held_back(table_state)
            table = table_reports.in_topic(
                table_state,
                progress,
                self.reconciler.sizes.get(route.id),
                self._pending.get(route.id),
                self._held_back[route.id],
                keeps_history=selection.keeps_history(route.schema_name, route.name),
            )
            for tables, arrivals in zip(found, self.arrivals, strict=True):
                tables.append(table_reports.in_warehouse(table, table_state, progress, arrivals))
        return [each.warehouse.with_own_names(tables) for each, tables in zip(self.arrivals, found, strict=True)]
