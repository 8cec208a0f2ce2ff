"""Has Flink check a job's file and work out its design, and submits a run of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from cdcctl.clients.flink import Session, StatementFailed
from cdcctl.errors import Unreachable
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Design, Job, JobRun, Output, OutputColumn
from cdcctl.jobs import job_checkpoints, job_topics, job_values
from cdcctl.jobs.dialect import dialects, flink_errors, flink_sql, job_files, script_names
from cdcctl.jobs.dialect.flink_sql import Input, quote
from cdcctl.jobs.dialect.job_files import Script, Select
from cdcctl.jobs.dialect.sql_text import Mistake, Tokens, render
from cdcctl.runtimes import service_secrets
from cdcctl.runtimes.base import Runtime
from cdcctl.source import catalog
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.patterns import literal
from cdcctl.tables.schema import TableSchema, keyed_hash
from cdcctl.value import digest

SETTINGS = {
    "table.local-time-zone": "UTC",
    "parallelism.default": "1",
    "pipeline.max-parallelism": "128",
    "state.backend.type": "rocksdb",
    "execution.checkpointing.incremental": "true",
    "execution.checkpointing.tolerable-failed-checkpoints": "3",
    "restart-strategy.type": "exponential-delay",
    "restart-strategy.exponential-delay.max-backoff": "10s",
}
# A fetch returns as soon as there is a record. Kafka's own metrics would be sent along whenever cdcctl reads Flink's.
_QUIET_READER = {"fetch.max.wait.ms": "2000", "register.consumer.metrics": "false"}
# No captured table has a watermark, and a checkpoint flushes the buffers that it commits: their timers need not tick.
_SELECT_SESSION = {"pipeline.auto-watermark-interval": "0", "execution.buffer-timeout.interval": "1s"}
_BATCH_SESSION = {"execution.runtime-mode": "batch", "table.local-time-zone": "UTC"}


def parsed(job: Job) -> Select | Script:
    """A program is as a script with no statement."""
    return Script([], [], []) if job.program else job_files.parse(job.sql, job.file)


def table_schemas(home: Home) -> list[TableSchema]:
    table_states = home.pipeline_state.read().tables
    return [
        table_state.table_schema
        for table_state in table_states
        if table_state.table_schema and table_state.status in ("followed", "stopped")
    ]


def inputs(home: Home, job: Job) -> list[Input]:
    file, state = parsed(job), home.job_states.read().jobs.get(job.name)
    design = job.design or (state.run.design if state and state.run else None)
    defined = [table.name for table in file.definitions] if isinstance(file, Script) else []
    tables = flink_sql.all_inputs(table_schemas(home), design.tables if design else ())
    return flink_sql.inputs_of(file.tokens, tables, defined)


def fingerprint(home: Home, job: Job, tables: Sequence[Input]) -> str:
    """Changes with all that a job's state depends on, and not with its comments or layout."""
    file = parsed(job)
    tokens, key = (dialects.for_flink(file.tokens), file.key) if isinstance(file, Select) else (file.tokens, None)
    topic_ids = {table_state.route.id: table_state.topic_id for table_state in home.pipeline_state.read().tables}
    signatures = [(table.signature(), topic_ids[table.table_schema.id]) for table in tables]
    # A named key is checked by a part of the job that earlier releases lacked.
    return digest([token.text for token in tokens], key and ["checked", *key], job.variables, signatures)


def is_current(home: Home, job: Job, tables: Sequence[Input], design: Design) -> bool:
    return design.fingerprint == fingerprint(home, job, [t for t in tables if t.table_schema.id in design.tables])


def kafka_properties(runtime: Runtime) -> dict[str, str]:
    return {"enable.metrics.push": "false"} | service_secrets.flink_login(runtime)


def reader_properties(runtime: Runtime, group: str) -> dict[str, str]:
    return kafka_properties(runtime) | _QUIET_READER | {"group.id": group}


def writer_properties(runtime: Runtime) -> dict[str, str]:
    return kafka_properties(runtime) | {
        "register.producer.metrics": "false",
        "transaction.timeout.ms": str(runtime.max_transaction_ms),
        "max.request.size": str(runtime.settings.max_record_bytes),
    }


@contextmanager
def _explained(job: Job, line: int | None = None) -> Iterator[None]:
    try:
        yield
    except StatementFailed as error:
        if flink_errors.is_passing(error.trace):
            raise Unreachable(f"Flink could not take {job.name}: {error.message}", "See `cdcctl status`.") from None
        file = parsed(job)
        definitions = file.definitions if isinstance(file, Script) else []
        raise flink_errors.mistake(error.trace, job.file, line, definitions) from None


@contextmanager
def _session(
    home: Home, runtime: Runtime, job: Job, tables: Sequence[Input], run: JobRun | None = None
) -> Iterator[Session]:
    """A session in which the captured tables are defined."""
    kafka = reader_properties(runtime, run.id if run else job.name)
    file = parsed(job)
    if isinstance(file, Select):
        settings, seconds = SETTINGS | _SELECT_SESSION, job_checkpoints.resting_interval(runtime)
    else:
        # A script may read what the keeper cannot watch.
        settings, seconds = SETTINGS, job_checkpoints.busy_interval(len(home.config.read().jobs))
    interval = {"execution.checkpointing.interval": f"{seconds}s"}
    with _explained(job), runtime.gateway.session(settings | interval) as session:
        for table in tables:
            generation = (run.inputs if run else {}).get(table.table_schema.id, table.table_schema.generation)
            compared = file.compared(table) if isinstance(file, Select) else ()
            for statement in flink_sql.declare(table, generation, kafka, compared):
                session.run(statement)
        yield session


def design(home: Home, runtime: Runtime, job: Job, tables: Sequence[Input]) -> tuple[Design, str]:
    """Has Flink check a file in its own SQL, and changes nothing. Also returns Flink's plan."""
    file = parsed(job)
    with _session(home, runtime, job, tables) as session:
        if isinstance(file, Select):
            found, plan = _design_select(home, runtime, job, file, tables, session)
        else:
            found, plan = _design_script(home, runtime, job, file, session)
    read = [table for table in tables if flink_sql.is_scanned(table, plan)]
    if found.output and not read:
        raise Mistake(job.file, None, "the query reads no captured table.", "`cdcctl table list` names them.")
    ids = [table.table_schema.id for table in read]
    return found.but(dialect="flink", fingerprint=fingerprint(home, job, read), tables=ids), plan.strip()


def _design_select(
    home: Home, runtime: Runtime, job: Job, select: Select, tables: Sequence[Input], session: Session
) -> tuple[Design, str]:
    query = _respelt(select, session)
    *_, described = map(session.run, flink_sql.describe(query))
    columns = [flink_sql.output_column(name, type_) for name, type_, *_ in described]
    plan = _plan(session, query, "*")
    if "OverAggregate(" in plan:
        line = next((token.line for token in query if token.keyword == "OVER"), None)
        raise Mistake(job.file, line, "a job cannot keep this window function current.", flink_errors.ONLY_TOP_N)
    names = [column.name for column in columns]
    select.check_names(names)
    for column in (column for column in columns if column.sql_type.startswith(("INTERVAL", "NULL"))):
        cause = f"a result cannot hold {column.name}, of type {column.sql_type}."
        raise Mistake(job.file, None, cause, "Make it a number or a string, with CAST or TIMESTAMPDIFF.")
    derived = [] if select.is_total or select.key else find_key(names, lambda some: _is_unique(session, query, some))
    key = select.choose_key(names, derived)
    output = Output(name=job.name, topic=job_topics.for_result(home, runtime, job.name), columns=columns, key=key)
    empty_row = (
        _empty_row(runtime, tables, dialects.for_flink(select.tokens), columns) if select.always_has_a_row else None
    )
    found = Design(fingerprint="", tables=[], output=output, empty_row=empty_row, topics={output.topic: True})
    return found.but(reports_failures=bool(select.key)), plan


def _respelt(select: Select, session: Session) -> Tokens:
    def is_of_floats(total: int) -> bool:
        try:
            _plan(session, dialects.for_flink(select.tokens, [total]), "*")
        except StatementFailed as error:
            if flink_errors.is_passing(error.trace):
                raise
            return False
        return True

    session.run(f"CREATE TEMPORARY SYSTEM FUNCTION {dialects.FLOAT_TOTAL} AS 'cdcctl.flink.FloatTotal'")
    return dialects.for_flink(select.tokens, list(filter(is_of_floats, dialects.totals(select.tokens))))


def find_key(names: list[str], is_unique: Callable[[list[str]], bool]) -> list[str] | None:
    """Each question takes Flink a while, and keys mostly come first: so it starts from the first columns."""
    size = 1
    while not is_unique(key := names[:size]):
        if size >= len(names):
            return None
        size *= 2
    for name in reversed(names[:size]):
        rest = [other for other in key if other != name]
        # The first half, and so any part of it, was found not to be unique.
        if set(rest) - set(names[: size // 2]) and is_unique(rest):
            key = rest
    return key


def _plan(session: Session, query: Tokens, picks: str) -> str:
    return flink_sql.optimized(session.run(f"EXPLAIN {flink_sql.select_from(query, picks)}")[0][0])


def _is_unique(session: Session, query: Tokens, columns: list[str]) -> bool:
    """Flink's planner drops a DISTINCT over columns that it can prove unique."""
    picks = ", ".join(map(quote, columns))
    return _plan(session, query, picks) == _plan(session, query, f"DISTINCT {picks}")


def _empty_row(
    runtime: Runtime, tables: Sequence[Input], query: Tokens, columns: Sequence[OutputColumn]
) -> list[str | None] | None:
    """As a batch, over tables without rows, Flink gives the row that Postgres would."""
    # No job's name has a space.
    with runtime.gateway.session(_BATCH_SESSION | {"pipeline.name": f"{runtime.scope}cdcctl check"}) as session:
        for statement in (statement for table in tables for statement in flink_sql.declare_empty(table)):
            session.run(statement)
        try:
            return next(iter(session.run(flink_sql.result_as_text(query, columns))), None)
        except StatementFailed as error:
            if "by zero" in error.trace or "Division undefined" in error.trace:
                return None
            raise


def _design_script(home: Home, runtime: Runtime, job: Job, script: Script, session: Session) -> tuple[Design, str]:
    values = job_values.for_checking(home, runtime, job, script)
    script_names.check(script, job.file, values)
    followed = [
        (table_state.route.schema_name, table_state.route.name) for table_state in home.pipeline_state.read().followed
    ]
    _set_up(home, runtime, session, job, script, values)
    plans = []
    for insert in script.inserts:
        with _explained(job, insert[0].line):
            plans.append(
                flink_sql.optimized(session.run(f"EXPLAIN {render(script_names.filled(insert, values))}")[0][0])
            )
    script_names.check_sources(script, job.file, values, followed)
    sinks = script_names.kafka_sinks(script, values)
    for topic, table in sinks.items():
        if why := job_topics.obstacle(home, runtime, job.name, topic):
            raise Mistake(job.file, table.options["topic"].line, f"the topic {topic} {why}.", "Choose another.")
    topics = {topic: table.option("connector") == "upsert-kafka" for topic, table in sinks.items()}
    has_slots = any(name == "slot" for name, _ in script_names.used(script.tokens))
    return Design(fingerprint="", tables=[], topics=topics, has_slots=has_slots), "".join(plans)


def _hidden_columns(home: Home, script: Script) -> list[tuple[str, ...]]:
    """Of followed tables and of others, if the script reads the source itself."""
    if all(table.option("connector") != "postgres-cdc" for table in script.definitions):
        return []
    with connect_to_source(home) as connection:
        named = [name for name in catalog.list_columns(connection) if home.selection.treatment(*name) != "keep"]
    return named + [
        (s.schema_name, s.name, c.name) for s in table_schemas(home) for c in s.columns if c.treatment != "keep"
    ]


def _set_up(
    home: Home, runtime: Runtime, session: Session, job: Job, script: Script, values: Mapping[str, str]
) -> None:
    script_names.check_hidden(script, job.file, values, _hidden_columns(home, script))
    kafka, registry = service_secrets.flink_login(runtime), runtime.registry_login()
    for statement in script.setup:
        with _explained(job, statement[0].line):
            session.run(script_names.setup_text(script, statement, values, kafka, registry))


def connections(home: Home, runtime: Runtime, job: Job, run: JobRun) -> str:
    """Changes with the addresses and secrets that a job uses, and with a program's code. It gives none of them away."""
    used: list[object] = [runtime.kafka_login_for_jobs().model_dump(), runtime.max_transaction_ms]
    if job.program:
        ports = home.job_states.read().jobs[job.name].ports
        used += [run.design.fingerprint, job_values.stored_secrets(home, job.name), ports]
    elif isinstance(file := parsed(job), Script):
        values = job_values.for_running(home, runtime, job, run)
        used += [values.get(name) for name, _ in script_names.used(file.tokens)]
    return keyed_hash(home.secrets.read().signing, repr(used))


def submit(home: Home, runtime: Runtime, job: Job, run: JobRun, restore_from: str | None) -> str:
    """Returns Flink's id for the job."""
    file, tables = parsed(job), [] if run.design.dialect == "postgres" else inputs(home, job)
    with _session(home, runtime, job, tables, run) as session:
        if isinstance(file, Select):
            insert = _prepare_select(home, runtime, file, run, session)
        else:
            values = job_values.for_running(home, runtime, job, run)
            for name, token in script_names.used(file.tokens):
                if name not in values:
                    raise Mistake(job.file, token.line, f"the value of {name} is lost.", "Submit the file again.")
            _set_up(home, runtime, session, job, file, values)
            insert = flink_sql.statement_set(render(script_names.filled(insert, values)) for insert in file.inserts)
        # After a script's own settings, since the keeper finds and resumes the job by these.
        for key, value in (fixed_settings(runtime, job, run, restore_from) | {"table.dml-sync": "false"}).items():
            session.run(f"SET {literal(key)} = {literal(value)}")
        return str(session.run(insert)[0][0])


def fixed_settings(runtime: Runtime, job: Job, run: JobRun, restore_from: str | None) -> dict[str, str]:
    return {
        "pipeline.name": runtime.scope + job.name,
        "execution.checkpointing.dir": state_url(runtime, run),
        "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
        **({"execution.state-recovery.path": restore_from} if restore_from else {}),
    }


def _prepare_select(home: Home, runtime: Runtime, select: Select, run: JobRun, session: Session) -> str:
    sinks = flink_sql.Sinks(run, writer_properties(runtime))
    if run.design.dialect == "postgres":
        *setup, insert = sinks.of_plan(
            {each.id: each for each in table_schemas(home)}, reader_properties(runtime, run.id)
        )
    else:
        *setup, insert = sinks.of_select(_respelt(select, session))
    for statement in setup:
        session.run(statement)
    return insert


def state_url(runtime: Runtime, run: JobRun) -> str:
    return f"{runtime.checkpoints_url()}/{run.id}"
