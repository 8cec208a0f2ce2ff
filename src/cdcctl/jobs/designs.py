"""Chooses a job's dialect, works out its design, and tells whether a design still holds."""

from collections.abc import Mapping

from pglast.parser import ParseError

from cdcctl import __version__
from cdcctl.clients import postgres
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Design, Job, Output
from cdcctl.jobs import job_builder, job_topics
from cdcctl.jobs.dialect.job_files import Select
from cdcctl.jobs.dialect.postgres import plans, translation
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.qualifying import Qualifier, statement
from cdcctl.jobs.dialect.postgres.translation import NotPostgres, Translation
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.jobs.programs import program_designs
from cdcctl.runtimes.base import Runtime
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.value import digest

Jobs = Mapping[str, Job]


def views_stamp(connection: postgres.Connection) -> str:
    """Changes with any view of the source, and takes no lock on one."""
    return str(postgres.value(connection, "SELECT concat(count(*), ' ', sum(xmin::text::bigint)) FROM pg_rewrite"))


def may_be_postgres(job: Job) -> bool:
    file = job_builder.parsed(job)
    return isinstance(file, Select) and file.has_postgres_syntax


def _readable(job: Job, jobs: Jobs) -> dict[str, str | None]:
    """The queries of the jobs that it might read. None stands for one in Flink's SQL."""
    found: dict[str, str | None] = {}
    for name, other in jobs.items() if JOBS_SCHEMA in job.sql.lower() else ():
        file = job_builder.parsed(other)
        is_postgres = may_be_postgres(other) and not (other.design and other.design.dialect == "flink")
        found[name] = file.sql if isinstance(file, Select) and is_postgres else None
    return found


def basis(home: Home, job: Job, jobs: Jobs) -> str:
    """Changes with all that a query in Postgres's SQL could depend on, apart from views. It asks no service."""
    tables = [
        (state.route.id, state.topic_id, state.table_schema.version, state.table_schema.generation)
        for state in home.pipeline_state.read().tables
        if state.table_schema and state.status in ("followed", "stopped")
    ]
    return digest(
        __version__, job.sql, job.rebuilds, _readable(job, jobs), tables, home.pipeline_state.read().commits_topic_id
    )


def _known(home: Home, job: Job) -> list[Design]:
    """The newest first."""
    state = home.job_states.read().jobs.get(job.name)
    return [design for design in (job.design, state and state.run and state.run.design) if isinstance(design, Design)]


def is_current(home: Home, job: Job, design: Design, views: str | None) -> bool:
    """`views` is their stamp, where the source has told it."""
    if job.program:
        return design.basis == program_designs.basis(home, job, design.tables)
    if design.dialect == "postgres":
        has_same_views = design.views is None or views in (None, design.views)
        return has_same_views and design.basis == basis(home, job, home.config.read().jobs)
    if may_be_postgres(job) and (design.dialect is None or (job.design and job.design.dialect == "postgres")):
        return False
    return job_builder.is_current(home, job, job_builder.inputs(home, job), design)


def translate(home: Home, connection: postgres.Connection, job: Job, jobs: Jobs) -> Translation:
    select, tables = job_builder.parsed(job), {(t.schema_name, t.name): t for t in job_builder.table_schemas(home)}
    assert isinstance(select, Select)
    former = [table for design in _known(home, job)[:1] for table in design.tables]
    return translation.translate(select, Qualifier(Catalog(connection), tables, former, _readable(job, jobs)))


def design(home: Home, runtime: Runtime, job: Job, jobs: Jobs, *, keep_postgres: bool = False) -> tuple[Design, str]:
    """Checks the file, and changes nothing. Also returns its plan, for people.

    Flink's meaning is for what Postgres does not take; with `keep_postgres`, a changed table cannot bring that about.
    """
    if job.program:
        return program_designs.design(home, runtime, job)
    rejection: Mistake | None = None
    if may_be_postgres(job):
        try:
            return _in_postgres(home, runtime, job, jobs)
        except NotPostgres as error:
            if keep_postgres:
                raise
            rejection = error
    try:
        return job_builder.design(home, runtime, job, job_builder.inputs(home, job))
    except Mistake as error:
        raise _of_both(rejection or _syntax_error(job), error) from None


def _syntax_error(job: Job) -> Mistake | None:
    try:
        if isinstance(select := job_builder.parsed(job), Select):
            statement(select.sql)
    except ParseError as error:
        message, location = error.args
        return Mistake(
            job.file, job.sql.count("\n", 0, location or len(job.sql.rstrip())) + 1, f"{message}.", "Correct it."
        )
    return None


def _of_both(postgres_says: Mistake | None, flink_says: Mistake) -> Mistake:
    """Where Flink could read the query, and refuses it for another reason, that reason is all that counts."""
    if postgres_says is None or not flink_says.is_about_names:
        return flink_says
    postgres_says.fix += f" Nor is it valid in Flink's SQL: {flink_says.cause}"
    return postgres_says


def _in_postgres(home: Home, runtime: Runtime, job: Job, jobs: Jobs) -> tuple[Design, str]:
    made_from = basis(home, job, jobs)
    with connect_to_source(home) as connection:
        views = views_stamp(connection)
        found = translate(home, connection, job, jobs)
    read = {step["table"]: step["columns"] for step in found.plan if step["op"] == "table"}
    signatures: list[object] = [home.pipeline_state.read().commits_topic_id]
    labels = {}
    for state in home.pipeline_state.read().tables:
        if (table := state.table_schema) and table.id in read:
            columns = [(c.type_oid, c.type_modifier, c.treatment) for c in table.columns if c.number in read[table.id]]
            signatures.append((table.oid, table.key, state.topic_id, columns))
            labels[table.id] = table.label
    output = Output(
        name=job.name, topic=job_topics.for_result(home, runtime, job.name), columns=found.columns, key=found.key
    )
    return Design(
        fingerprint=digest(found.plan, [column.model_dump() for column in found.columns], signatures),
        dialect="postgres",
        tables=list(read),
        output=output,
        topics={output.topic: True},
        reports_failures=True,
        plan=found.plan,
        basis=made_from,
        views=views if found.reads_views else None,
    ), plans.outline(found.plan, labels).rstrip()
