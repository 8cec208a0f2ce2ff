"""Removes hidden values, a row's past or a whole table from a warehouse. Each step is safe to do again."""

from collections.abc import Mapping, Sequence

from cdcctl.tables.purge import Purge
from cdcctl.tables.schema import TableRoute
from cdcctl.tables.state import TableState
from cdcctl.warehouses.loading.batch_writer import BatchWriter
from cdcctl.warehouses.loading.layouts import HistoryLayout, Layout
from cdcctl.warehouses.loading.table import Target, result_route


def purge(writer: BatchWriter, table_states: Sequence[TableState]) -> None:
    """The writer must not be used again, unless this raises."""
    purges = [(table_state, table_state.purge) for table_state in table_states if table_state.purge]
    writer.flush()
    for table_state, asked in purges:
        names = {known.target: name for name, known in table_state.column_names.items()}
        _purge_table(writer, table_state.route, names, asked)
    routes = [table_state.route for table_state, _ in purges]
    routes += [result_route(job) for _, asked in purges for job in asked.jobs]
    with writer.store.explaining():
        writer.store.erase(routes, [asked.id for _, asked in purges])


def _purge_table(writer: BatchWriter, route: TableRoute, names: Mapping[str, str], asked: Purge) -> None:
    history = writer.saved[route.topic][1].history if route.topic in writer.saved else None
    if history and not (asked.whole or asked.history):
        # In a transaction of its own, since DuckDB alters no table that the transaction has deleted from.
        with writer.writing():
            for key in asked.keys:
                writer.store.history(history).forget(key)
            writer.save({})
    results = {topic: layout.output for topic, (_, layout) in writer.saved.items() if layout.output in asked.jobs}
    with writer.writing():
        writer.store.table(Target(route)).keep_only({target: names.get(target, target) for target in asked.kept})
        for job in results.values():
            writer.store.table(Target(result_route(job or ""))).keep_only({})
        left = _purge_history(writer, history, asked) if history else None
        writer.standings.leave(route.topic, for_good=asked.whole)
        writer.save({route.topic: Layout(history=left) if left else None, **dict.fromkeys(results)})


def _purge_history(writer: BatchWriter, layout: HistoryLayout, asked: Purge) -> HistoryLayout | None:
    """Returns what is left of it."""
    history = writer.store.history(layout)
    if asked.whole or asked.history:
        history.drop()
        return None
    history.drop_columns([column for column in layout.present if column.name not in asked.kept])
    if asked.has_key_column:
        history.hide_keys()
    history.lose_track(writer.standings.stands_at(layout.route.topic), following=False)
    return history.layout
