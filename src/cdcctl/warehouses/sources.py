"""What a warehouse is to be filled from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.tables.schema import TableRoute
from cdcctl.tables.state_machine import TableStatus


@dataclass(frozen=True)
class TableSource:
    route: TableRoute
    # A topic that was made anew is read from its start.
    topic_id: str
    # The keeper's word on it.
    status: TableStatus = "followed"
    history: bool = False
    # Columns that it once had, and that a setting now hides, by their names in the warehouse.
    hidden: frozenset[str] = frozenset()


def table_sources(home: Home) -> dict[str, TableSource]:
    """By topic."""
    selection, sources = home.selection, {}
    hides = bool(selection.column_patterns)
    for state in (state for state in home.pipeline_state.read().tables if state.topic_id):
        name = state.route.schema_name, state.route.name
        columns = state.column_names.items() if hides else ()
        hidden = (known.target for column, known in columns if selection.treatment(*name, column) != "keep")
        sources[state.route.topic] = TableSource(
            state.route, state.topic_id or "", state.status, selection.keeps_history(*name), frozenset(hidden)
        )
    return sources


@dataclass(frozen=True)
class Sources:
    """What the loader reads."""

    tables: Mapping[str, TableSource]
    outputs: Sequence[Output] = ()
    # The results of any other job are dropped.
    jobs: Collection[str] = ()
    commits_topic_id: str = ""
