"""How each table stands: in one warehouse, and in all together."""

from collections.abc import Mapping, Sequence

from cdcctl.folder.report import Moment, PurgeReport, Settled, TableReport
from cdcctl.keeper.arrivals import Arrivals
from cdcctl.source.catalog import Size
from cdcctl.tables.names import history_schema
from cdcctl.tables.state import TableState
from cdcctl.topics.commands import Phase, Progress

_WORST_FIRST = ("dropped", "stopped", "copying", "live")


def in_topic(
    table_state: TableState,
    progress: Progress | None,
    size: Size | None,
    waits_for: str | None,
    held_back: dict[str, str],
    *,
    keeps_history: bool,
) -> TableReport:
    """What holds for every warehouse."""
    route, table_schema, life, purge = table_state.route, table_state.table_schema, table_state.life, table_state.purge
    is_whole = (
        life.whole and not life.stop_reason and not (progress and progress.phase in (Phase.COPYING, Phase.MENDING))
    )
    is_mending = progress is not None and progress.phase == Phase.MENDING
    held_for = progress.reason if progress and progress.phase == Phase.COPYING else None
    why = waits_for or life.copy_reason or ("only the rows that differ are being sent" if is_mending else held_for)
    states = {"followed": "live" if is_whole else "copying", "stopped": "stopped"}
    has_history = keeps_history and table_schema and table_schema.key
    shows_purge = purge and purge.columns and not purge.whole
    return TableReport.model_validate(
        route.model_dump(exclude={"id"})
        | {
            "label": route.label,
            "state": states.get(table_state.status, "dropped"),
            "reason": why if table_state.status == "followed" else life.reason,
            "copies": life.copies,
            "columns": {column.name: column.target for column in table_schema.copied} if table_schema else {},
            "history": (history_schema(route.target_schema), route.target_name) if has_history else None,
            "held_back": held_back,
            "purge": PurgeReport(columns=purge.columns, finished_at=None if table_state.purging else purge.at)
            if purge and shows_purge
            else None,
            "rows_copied": progress.rows_copied if progress and not (is_whole or is_mending) else None,
            "rows_estimated": size.rows if size and not (is_whole or is_mending) else None,
        }
    )


def in_warehouse(
    table: TableReport, table_state: TableState, progress: Progress | None, arrivals: Arrivals
) -> TableReport:
    table_id, delivery, state, reason = (
        table_state.route.id,
        arrivals.deliveries.get(table.topic),
        table.state,
        table.reason,
    )
    is_rebuilding = delivery is not None and (delivery.staged or delivery.generation < table_state.life.generation)
    if table_state.status == "followed" and (why := arrivals.stop_reason(table_state)):
        state, reason = "stopped", why
    elif state == "live" and arrivals.fault(table_state):
        state, reason = "copying", "it waits for a new copy"
    elif state == "live" and is_rebuilding:
        state = "copying"
    settled = arrivals.settled.get(table_id, Settled()).moment if state == "live" else Moment()
    is_in_step = progress and delivery and delivery.generation == progress.generation
    return table.but(
        state=state,
        reason=reason or (delivery.waits_for if delivery else None),
        widened=delivery.widened if delivery else [],
        lag=max(0, progress.serial - delivery.serial) if progress and delivery and is_in_step else None,
        settled_round=settled.round,
        settled_at=settled.at,
    )


def together(by_title: Mapping[str, Sequence[TableReport]]) -> list[TableReport]:
    """Each table as it is where it is worst off, under its names in the first warehouse."""
    return [_together(dict(zip(by_title, each, strict=True))) for each in zip(*by_title.values(), strict=True)]


def _together(by_title: Mapping[str, TableReport]) -> TableReport:
    first, *_ = tables = list(by_title.values())
    title, worst = min(by_title.items(), key=lambda pair: (_WORST_FIRST.index(pair[1].state), not pair[1].reason))
    is_alike = all(table.reason == worst.reason for table in tables)
    oldest = min(tables, key=lambda table: table.settled_round)
    return first.but(
        state=worst.state,
        reason=worst.reason if is_alike or not worst.reason else f"In {title}: {worst.reason}",
        widened=list(dict.fromkeys(name for table in tables for name in table.widened)),
        lag=max((table.lag for table in tables if table.lag is not None), default=None),
        settled_round=oldest.settled_round,
        settled_at=oldest.settled_at,
    )
