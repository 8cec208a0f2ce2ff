"""`chaos`: breaks something under load, waits for the pipeline to mend it, and counts the damage."""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from cdcctl.clients import postgres
from cdcctl.demo import shop
from cdcctl.demo.drills import full_disk, standby
from cdcctl.demo.drills.steps import PATIENCE, drilling, shop_load, verified
from cdcctl.demo.drills.tally import KEYED, KEYLESS, Tally
from cdcctl.demo.drills.transfers import Transfers
from cdcctl.errors import CdcctlError, Unhealthy, UsageError
from cdcctl.folder import mailbox, waiting
from cdcctl.folder.home import DEMO_DATABASE
from cdcctl.kinds import LOADERS
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes.health import Health
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source

_CUT_SECONDS = 10
_COPIED_ROWS = 120_000
_FROZEN_IN_A_SUITE = 3


@dataclass(frozen=True)
class Fault:
    name: str
    # Does the harm. The pipeline has recovered once what this returns is true, and it has caught up.
    strike: Callable[[Pipeline, Tally], Callable[[], bool]]
    earlier_rows: int = 0
    setting: Callable[[Pipeline], AbstractContextManager[object]] = nullcontext
    allows_copies: bool = True


@dataclass(frozen=True)
class Outcome:
    drill: str
    passed: bool
    written: int
    lost: int | None
    doubled: int | None
    seconds_to_recover: float | None
    detail: str = ""
    # Of the total of two tables, while money moved between them.
    reads: int = 0
    torn_reads: int | None = None
    # Tables that were copied again, or mended.
    new_copies: int | None = None


def _signal(pipeline: Pipeline, service: str, signal_name: str) -> Callable[[], bool]:
    health, pid = Health(pipeline.home, pipeline.runtime), pipeline.runtime.processes()[service].pid
    pipeline.runtime.signal(service, signal_name)
    return lambda: all(status.state == "running" and status.pid != pid for status in health.services([service]))


def _known(pipeline: Pipeline, service: str) -> str:
    if service not in pipeline.runtime.services:
        raise UsageError(
            f"This pipeline has no service {service}.", f"Its services are {', '.join(pipeline.runtime.services)}."
        )
    return service


def kill(pipeline: Pipeline, service: str) -> Fault:
    return Fault(f"kill {_known(pipeline, service)}", lambda struck, _: _signal(struck, service, "KILL"))


def freeze(pipeline: Pipeline, service: str) -> Fault:
    return Fault(f"freeze {_known(pipeline, service)}", lambda struck, _: _signal(struck, service, "STOP"))


def kill_during_copy(service: str, table: str) -> Fault:
    def strike(pipeline: Pipeline, tally: Tally) -> Callable[[], bool]:
        table_schema = tally.table_schema(table)
        start = pipeline.runtime.kafka.ends([table_schema.topic])[table_schema.topic]
        mailbox.send(pipeline.home, mailbox.Request(type="resync", tables=[table_schema.id]))
        if not _comes_true(
            lambda: pipeline.runtime.kafka.ends([table_schema.topic])[table_schema.topic] > start + _COPIED_ROWS / 4,
            pause=0.005,
        ):
            raise Unhealthy("The copy did not begin.")
        return _signal(pipeline, service, "KILL")

    return Fault(f"kill {service} during a {table.partition('.')[2]} copy", strike, _COPIED_ROWS)


def fill(pipeline: Pipeline, kind: str) -> Fault:
    warehouse = pipeline.warehouse(kind)
    if why := full_disk.obstacle(pipeline, warehouse):
        raise UsageError(f"{warehouse.title} cannot be filled up: {why}.", "Try `cdcctl chaos kill` instead.")

    def strike(struck: Pipeline, _tally: Tally) -> Callable[[], bool]:
        with full_disk.refusing_writes(struck, warehouse):
            time.sleep(_CUT_SECONDS)
            if others := [each.kind for each in struck.warehouses if each.kind != warehouse.kind]:
                waiting.wait(struck.home, PATIENCE, kinds=others)
            with mailbox.waiting(struck.home):  # Or Iceberg might not try to commit for a long while.
                if not _comes_true(lambda: bool(struck.home.report.read().of(warehouse.kind).problems)):
                    raise Unhealthy("The pipeline did not notice.")
        return lambda: True

    return Fault(f"fill {warehouse.kind}", strike)


def _cut_source(pipeline: Pipeline, _tally: Tally) -> Callable[[], bool]:
    """The shop keeps the connections that it has; the pipeline loses its own, and is refused new ones."""
    with postgres.connect(pipeline.home.source_parameters | {"dbname": "postgres"}) as server:
        try:
            server.execute(f"ALTER DATABASE {DEMO_DATABASE} ALLOW_CONNECTIONS false")
            server.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s AND application_name <> %s",
                [DEMO_DATABASE, shop.APPLICATION],
            )
            time.sleep(_CUT_SECONDS)
        finally:
            server.execute(f"ALTER DATABASE {DEMO_DATABASE} ALLOW_CONNECTIONS true")
    return lambda: True


def _drop_slot(pipeline: Pipeline, _tally: Tally) -> Callable[[], bool]:
    epoch = pipeline.home.pipeline_state.read().epoch
    with connect_to_source(pipeline.home) as connection:
        replication.drop_slot(connection, pipeline.home.slot)
    return lambda: pipeline.home.pipeline_state.read().epoch not in (None, epoch)


def _fail_over(pipeline: Pipeline, _tally: Tally) -> Callable[[], bool]:
    former = pipeline.home.last_seen.read().source
    standby.take_over(pipeline)

    def has_noticed() -> bool:
        now = pipeline.home.last_seen.read().source
        return bool(
            pipeline.home.pipeline_state.read().source_replaced or (now and former and now.timeline > former.timeline)
        )

    return has_noticed


def _copies(pipeline: Pipeline) -> set[tuple[int, int, int]]:
    table_schemas = (table_state.table_schema for table_state in pipeline.home.pipeline_state.read().tables)
    return {(each.id, each.generation, each.gaps) for each in table_schemas if each}


FAILOVER = Fault("failover", _fail_over, setting=standby.following, allows_copies=False)
CUT_SOURCE = Fault("cut-source", _cut_source)
DROP_SLOT = Fault("drop-slot", _drop_slot)


def suite(pipeline: Pipeline, seed: int) -> list[Fault]:
    """Every service but the monitors is killed. A freeze takes longer to notice, so each seed freezes three."""
    services = [service for service in pipeline.runtime.services if service not in pipeline.runtime.monitors()]
    chance = random.Random(seed)
    frozen = [services[(seed * _FROZEN_IN_A_SUITE + step) % len(services)] for step in range(_FROZEN_IN_A_SUITE)]
    carriers = [service for service in ("connect", "kafka", *LOADERS.values(), "keeper") if service in services]
    faults = [
        *(kill(pipeline, service) for service in services),
        *(freeze(pipeline, service) for service in frozen),
        kill_during_copy("connect", KEYLESS),
        kill_during_copy(carriers[seed % len(carriers)], KEYED),
        CUT_SOURCE,
        DROP_SLOT,
        FAILOVER,
    ]
    if fillable := [each.kind for each in pipeline.warehouses if not full_disk.obstacle(pipeline, each)]:
        faults.append(fill(pipeline, fillable[seed % len(fillable)]))
    chance.shuffle(faults)
    return faults


def run(pipeline: Pipeline, faults: list[Fault], seed: int, progress: Progress) -> list[Outcome]:
    """Ends early if the pipeline does not recover, since later drills would tell nothing."""
    outcomes: list[Outcome] = []
    chance = random.Random(seed)
    with drilling(pipeline, "chaos"):
        for fault in faults:
            with progress.step(f"Drill: {fault.name}"):
                outcomes.append(_drill(pipeline, fault, chance))
            if outcomes[-1].seconds_to_recover is None:
                break
    return outcomes


def _comes_true(condition: Callable[[], bool], pause: float = 0.25) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def _drill(pipeline: Pipeline, fault: Fault, chance: random.Random) -> Outcome:
    # Each drill is a first fault, and must not use up the budget for a real one.
    forget = mailbox.Request(type="forget-healing")
    mailbox.send(pipeline.home, forget)
    tally, transfers = Tally(pipeline, fault.earlier_rows), Transfers(pipeline)
    copies = _copies(pipeline)
    try:
        with (
            fault.setting(pipeline),
            tally.writing(),
            transfers.running(),
            shop_load(pipeline, chance.randrange(1 << 30)),
        ):
            time.sleep(chance.uniform(0.5, 1.5))
            struck_at = time.monotonic()
            if not _comes_true(fault.strike(pipeline, tally)):
                raise Unhealthy(f"It did not come back within {PATIENCE} s.")
            waiting.wait(pipeline.home, PATIENCE)
            seconds = round(time.monotonic() - struck_at, 1)
        check = verified(pipeline)
        lost, doubled = tally.count()
    except CdcctlError as error:
        return Outcome(fault.name, False, len(tally.committed), None, None, None, error.message)
    finally:
        mailbox.send(pipeline.home, forget)
    new_copies = len(_copies(pipeline) - copies)
    detail = (
        check.detail
        if not check.passed
        else ""
        if fault.allows_copies or not new_copies
        else "Tables were copied again."
    )
    passed = not (detail or lost or doubled or transfers.torn)
    return Outcome(
        fault.name,
        passed,
        len(tally.committed),
        lost,
        doubled,
        seconds,
        detail,
        transfers.reads,
        transfers.torn,
        new_copies,
    )
