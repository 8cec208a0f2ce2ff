"""Looks up what the catalog has, when the loader starts. Where it differs from the local state, the catalog counts."""

import logging
from collections.abc import Iterable

from cdcctl.tables.patterns import exactly, quote
from cdcctl.tables.schema import TableRoute
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.iceberg import names
from cdcctl.warehouses.iceberg.catalog_table import CHECKPOINT, COMMIT, set_main
from cdcctl.warehouses.iceberg.catalogs import Catalog
from cdcctl.warehouses.iceberg.local_state import State
from cdcctl.warehouses.iceberg.records import Checkpoint, Record
from cdcctl.warehouses.loading.layouts import Layout

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, catalog: Catalog, state: State) -> None:
        self._catalog = catalog
        self.state = state
        # The time of the source's newest commit that some table stands at.
        self.newest_micros = 0
        # The records of the tables whose metadata still names the folder that the pipeline was in.
        self.moved: list[Record] = []

    def run(self, routes: Iterable[TableRoute], last_committed: TableRoute) -> None:
        """All other tables have reached the position that `last_committed` has."""
        known = {quote(*names.table_name(route)): Record(route=route) for route in routes} | self.state.records
        for key, record in known.items():
            found = self._history(self._table(record, record.route == last_committed))
            if found is not record:
                self.state.records[key] = found

    def _table(self, record: Record, is_last: bool) -> Record:
        name, state = names.table_name(record.route), self.state
        table = self._catalog.load(name) if record.staged or record.shown else self._catalog.load_own(name)
        if table and table.is_moved:
            self.moved.append(record)
        is_taken = not self._catalog.is_free(table)
        if table and not is_taken and (table.commit == record.commit or not self._catalog.is_own(table)):
            return record
        if table is None or is_taken or not table.commit:
            return self._without_rows(record) if record.shown or record.staged else record
        log.info("%s goes on from its last commit in the catalog", exactly(*name))
        checkpoint = Checkpoint.model_validate_json(table.metadata.properties[CHECKPOINT])
        state.forget(topic := checkpoint.record.route.topic)
        if checkpoint.delivery and checkpoint.layout:
            state.deliveries[topic], state.layouts[topic] = checkpoint.delivery, checkpoint.layout
        if checkpoint.standing:
            state.standings[topic] = checkpoint.standing
        if is_last:
            state.position = checkpoint.position
        self.newest_micros = max(self.newest_micros, checkpoint.position.micros)
        return checkpoint.record

    def _without_rows(self, record: Record) -> Record:
        """Its topic is read from the start. Its history stays, with a gap."""
        log.warning("%s is gone from the catalog, and is filled anew", exactly(*names.table_name(record.route)))
        state, topic = self.state, record.route.topic
        if (layout := state.layouts.get(topic)) is not None:
            history, standing = layout.history, state.standings.get(topic)
            if history and history.unobserved_after is None:
                history = history.but(unobserved_after=(standing and state.stands_at(standing)) or 0)
            state.layouts[topic] = Layout(output=layout.output, history=history and history.but(following=False))
            state.deliveries[topic] = Delivery()
        state.standings.pop(topic, None)
        return record.but(shown=None, staged=None, commit="")

    def _history(self, record: Record) -> Record:
        """Without transactions, a history can be a commit ahead of its table."""
        if record.history is None:
            return record
        table, snapshot = self._catalog.load_own(names.history_name(record.route)), record.history.snapshot
        if table and table.commit == record.history_commit:
            return record
        if table and snapshot and table.metadata.snapshot_by_id(snapshot.snapshot_id):
            self._catalog.commit([table.change([set_main(snapshot)], {COMMIT: record.history_commit})])
            return record
        log.warning("The history of %s is gone from the catalog, and begins anew", record.route.label)
        if layout := self.state.layouts.get(record.route.topic):
            self.state.layouts[record.route.topic] = layout.but(history=None)
        return record.but(history=None, history_commit="", gaps=[])
