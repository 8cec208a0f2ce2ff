"""Decides what is done for a table that some warehouse cannot complete.

A new copy holds the table still in every warehouse, so one warehouse's need must not cost the others much.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

import psycopg

from cdcctl.clients.postgres import Connection
from cdcctl.keeper.arrivals import Arrivals, Fault
from cdcctl.keeper.barriers import halted
from cdcctl.source import catalog
from cdcctl.tables.state import PipelineState, TableState
from cdcctl.tables.state_machine import CopyRequested, Failed, Outdated, over_budget

# A warehouse that was added is filled in turns: one table, or small ones of up to this size together.
_TURN_BYTES = 64 << 20


def run(
    connection: Connection, pipeline_state: PipelineState, warehouses: Sequence[Arrivals], budget_gb: float
) -> None:
    is_copying = any(not table_state.life.whole for table_state in pipeline_state.followed)
    turn_bytes = 0
    for table_state in pipeline_state.followed:
        faults = {each: fault for each in warehouses if (fault := each.fault(table_state))}
        if table_state.life.copy_reason or table_state.seen is None or not faults:
            continue
        is_everywhere = len(faults) == len(warehouses)
        if is_everywhere and all(fault.is_lasting for fault in faults.values()):
            table_state.tell(Failed(halted(table_state, next(iter(faults.values())).reason, "remove the cause")))
            continue
        for each, fault in faults.items():
            if fault.is_lasting:
                fault.stop_reason = halted(table_state, fault.reason, "remove the cause")
            elif is_everywhere:
                _copy(table_state, each, fault)
            elif fault.stop_reason is None and not (is_copying and table_state.route.id in each.unfilled):
                with suppress(psycopg.errors.LockNotAvailable, psycopg.errors.UndefinedTable):
                    size = catalog.size(connection, table_state.seen).bytes
                    if table_state.route.id not in each.unfilled:
                        _heal(
                            table_state,
                            each,
                            fault,
                            CopyRequested(table_state.route.label, size, budget_gb, time.time()),
                        )
                    elif not (is_copying := turn_bytes > 0 and turn_bytes + size > _TURN_BYTES):
                        turn_bytes += size + 1
                        _copy(table_state, each, fault)


def _copy(table_state: TableState, arrivals: Arrivals, fault: Fault) -> None:
    if table_state.route.id in arrivals.unfilled:
        arrivals.unfilled.remove(table_state.route.id)
        table_state.tell(Outdated(f"{arrivals.warehouse.title} needs all of its rows"))
    else:
        table_state.tell(Outdated(fault.reason, fault=True))


def _heal(table_state: TableState, arrivals: Arrivals, fault: Fault, request: CopyRequested) -> None:
    """Past the budget, it is stopped in that warehouse alone."""
    if obstacle := over_budget(table_state.life.but(copy_reason=fault.reason, healing=True), request):
        fault.stop_reason = obstacle
    else:
        _copy(table_state, arrivals, fault)
