"""What `up` is about to do: one plan serves the preview and the real thing. Making it changes nothing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import make_conninfo

from cdcctl import settings as configuration
from cdcctl.checks import Check
from cdcctl.clients import postgres
from cdcctl.errors import Unhealthy, Unreachable, UsageError
from cdcctl.folder.config import Config, FromFile, Secrets
from cdcctl.folder.home import Home
from cdcctl.lifecycle import changes
from cdcctl.lifecycle.changes import Change
from cdcctl.lifecycle.pipeline import Pipeline, default_runtime, runtime_class, warehouse_class
from cdcctl.runtimes.workload import Findings, Needs, NewTable
from cdcctl.settings import PREFIX, SECRETS, TABLE_RULES, Settings, file
from cdcctl.settings.tables import TableRules
from cdcctl.source import catalog, replication, row_filters
from cdcctl.source.catalog import Name, Size
from cdcctl.source.connecting import connect_to_source
from cdcctl.source.preflight import Preflight
from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.patterns import exactly, matches, require_match
from cdcctl.tables.selection import Selection, Treatment
from cdcctl.tables.source_table import SourceTable
from cdcctl.warehouses.base import Estimate

if TYPE_CHECKING:
    from cdcctl.jobs.job_control import Draft

_FIXED = ("runtime", "topic_prefix", "publication")
_NEVER_REMEMBERED = {"home", *SECRETS} - {"alert_webhook_url", "heartbeat_url"}
_HIDING = ("exclude_columns", "hash_columns", TABLE_RULES)
_ASKS_ABOVE_BYTES = 10**9
_BASE_DISK_BYTES = 500 * 10**6
# The rows lie once in a topic and once in the warehouse, both compressed.
_DISK_PER_SOURCE_BYTE = 1.5


@dataclass(frozen=True)
class PlannedTable:
    name: str
    rows: int
    bytes: int
    stopped: str | None
    schema: str
    table: str
    keyed: bool
    columns: list[str]


@dataclass(frozen=True)
class Plan:
    home: Home
    config: Config
    settings: Settings
    first: bool
    secrets: Secrets = field(repr=False)
    # The names of the settings that this command was given.
    given: frozenset[str]
    source: postgres.Parameters | None = None
    checks: list[Check] = field(default_factory=list)
    tables: list[PlannedTable] = field(default_factory=list)
    creates: list[str] = field(default_factory=list)
    # The hidden columns that it would copy more plainly: as they are, or hashed.
    exposes: dict[str, Treatment] = field(default_factory=dict)
    # Columns that stay visible, though a column of the same name is hidden from now on.
    namesakes: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    # Those of the pipeline's file, if there is one.
    jobs: "dict[str, Draft] | None" = None

    def named(self, action: str, kind: str) -> list[str]:
        return [change.name for change in self.changes if (change.action, change.kind) == (action, kind)]

    @property
    def needs_asking(self) -> list[Change]:
        """What a file takes away. A flag says so plainly enough, and a line that is missing does not."""
        taken = ("remove", "expose", "purge") if self.jobs is not None else ()
        return [
            change
            for change in self.changes
            if change.action in taken and (change.action, change.kind) != ("expose", "column")
        ]

    @property
    def source_bytes(self) -> int:
        return sum(table.bytes for table in self.tables if not table.stopped)

    @property
    def disk_needed(self) -> int:
        return int(_BASE_DISK_BYTES + _DISK_PER_SOURCE_BYTE * self.source_bytes) if self.first else 0

    @property
    def needs_consent(self) -> bool:
        remote = self.source is not None and not postgres.is_loopback(self.source)
        return self.first and (remote or self.source_bytes > _ASKS_ABOVE_BYTES)

    @property
    def estimate(self) -> Estimate | None:
        estimates = (warehouse_class(kind).estimate(self.settings) for kind in self.settings.warehouse)
        return next(filter(None, estimates), None)

    def pipeline(self) -> Pipeline:
        return Pipeline(self.home.as_planned(self.config, self.secrets))

    def check_services(self, *, probing: bool, take_over: bool) -> Findings:
        pipeline = self.pipeline()
        return pipeline.runtime.check(pipeline.workload, first=self.first, probing=probing, take_over=take_over)

    def needs(self) -> Needs | None:
        """Of services that are not the pipeline's own."""
        pipeline = self.pipeline()
        tables = [NewTable(table.schema, table.table, table.keyed) for table in self.tables if not table.stopped]
        return pipeline.runtime.needs(pipeline.workload, tables)

    def require_sound_source(self) -> None:
        if problems := [check for check in self.checks if check.status == "problem" and not check.table]:
            raise Unhealthy(
                "The source is not ready. " + " ".join(check.detail for check in problems),
                "\n".join([*(check.fix for check in problems), "`cdcctl source check` shows every check."]),
            )


class AnotherSource(UsageError):
    def __init__(self, home: Home, remembered: str) -> None:
        super().__init__(
            f"The pipeline in {home.path} copies {remembered}, which is another source than the one given.",
            "Run this in another folder, or remove this pipeline first with `cdcctl destroy`.",
        )


def _with_what_left_the_file(given: Settings, config: Config) -> Settings:
    """Those go back to their defaults, as a variable does that is set to nothing."""
    left = (name for name in config.from_file.settings if name not in given.model_fields_set)
    return given.model_copy(update={name: Settings.model_fields[name].default for name in left if name != "home"})


def make(given: Settings, home: Home | None = None, *, with_file: bool = True) -> Plan:
    home = home or Home(given.home)
    config = home.config.load() if home.exists() else Config()
    first, former, was = config.demo is None, configuration.validated(config.settings), config.model_copy(deep=True)
    jobs = None
    if described := with_file and file.read():
        given = _with_what_left_the_file(given, config)
        jobs = {draft.job.name: draft for draft in _drafts(described)}
        # A job that is to be removed stays named until it is.
        named = [name for name in config.from_file.jobs if name in config.jobs]
        config.from_file = FromFile(settings=sorted(described.names), jobs=sorted({*jobs, *named}))
    config.settings |= given.model_dump(mode="json", include=given.model_fields_set - _NEVER_REMEMBERED)
    config.settings["runtime"] = given.runtime or former.runtime or default_runtime()
    settings = configuration.validated(config.settings | {"home": home.path})
    for name in _FIXED:
        if not first and getattr(settings, name) != getattr(former, name):
            raise UsageError(
                f"This pipeline's {PREFIX}{name.upper()} is {getattr(former, name) or 'unset'}, and cannot change.",
                "Leave it as it was, or start another pipeline in another folder.",
            )
    if (settings.tables, settings.exclude) != (former.tables, former.exclude):
        config.overrides = []
    secrets = home.secrets.load() if home.exists() else Secrets()
    runtime_class(settings.runtime).resolve_logins(secrets, settings, given, has_source=bool(given.source) or not first)
    for kind in settings.warehouse:
        warehouse_class(kind).keep_secrets(secrets, given)
    _keep_hash_key(home, secrets, given)
    source = _source(home, config, given)
    secrets.source = source or secrets.source
    plan = Plan(home, config, settings, first, secrets, frozenset(given.model_fields_set), source, jobs=jobs)
    config.demo = source is None
    config.publication = config.publication or settings.publication or f"cdcctl_{config.id}"
    if not first:
        plan.changes.extend([*changes.of_settings(former, settings), *changes.of_secrets(home.secrets.load(), secrets)])
    plan.changes.extend(changes.of_warehouses([] if first else former.warehouse, settings.warehouse))
    if source is None:
        plan.creates.extend(["the demo's database, ecommerce"] if first else [])
        _for_demo(plan, was)
    else:
        # Plain, since it is not known yet that no pooler shares the session with the application.
        with postgres.connect(source, plain=True) as connection:
            is_changed = any(getattr(settings, name) != getattr(former, name) for name in _HIDING)
            _compare_hiding(plan, former, catalog.list_columns(connection) if is_changed else [])
            _for_source(plan, connection, was)
    for column, how in plan.exposes.items():
        plan.changes.append(Change("expose", "column", column, "as a hash" if how == "hash" else "in the clear"))
    plan.changes.extend(
        changes.of_jobs(was, None if jobs is None else {name: draft.job for name, draft in jobs.items()})
    )
    plan.changes.extend(list(changes.after_purges(home.pipeline_state.load(), home.job_states.load(), plan.changes)))
    return plan


def _drafts(described: file.PipelineFile) -> "list[Draft]":
    if not (paths := described.job_files()):
        return []
    from cdcctl.jobs import job_control

    return job_control.read(paths)


def _keep_hash_key(home: Home, secrets: Secrets, given: Settings) -> None:
    if given.hash_key is None or (key := given.hash_key.get_secret_value()) == secrets.hashing:
        return
    schemas = filter(None, (table.table_schema for table in home.pipeline_state.load().tables))
    if hashed := next((each for each in schemas if any(column.treatment == "hash" for column in each.columns)), None):
        raise UsageError(
            f"{hashed.label} has hashes already, under another key than {PREFIX}HASH_KEY.",
            "Unset that: `cdcctl init` writes this pipeline's key to a file. Or start a pipeline in another folder.",
        )
    secrets.hashing = key


def _for_demo(plan: Plan, was: Config) -> None:
    """Its database can be asked only while it runs."""
    _compare_hiding(plan, configuration.validated(was.settings), [])
    if not plan.first:
        try:
            with connect_to_source(plan.home) as connection:
                found = preflight(plan, connection, plan.home.source_parameters).discovery
                _compare_tables(plan, was, list(found.wanted), partial(_size, connection, found.tables))
        except Unreachable:
            _compare_tables(plan, was, [], lambda _name: None)


def _compare_tables(plan: Plan, was: Config, wanted: list[Name], size_of: Callable[[Name], Size | None]) -> None:
    before = Selection.of(configuration.validated(was.settings), was.overrides)
    after = Selection.of(plan.settings, plan.config.overrides)
    plan.changes.extend(changes.of_tables(plan.home.pipeline_state.load(), before, after, wanted, size_of))


def _size(connection: postgres.Connection, tables: Mapping[Name, SourceTable], name: Name) -> Size | None:
    with suppress(KeyError, psycopg.errors.LockNotAvailable), connection.transaction():  # It may be being altered.
        connection.execute("SET LOCAL lock_timeout = '500ms'")
        return catalog.size(connection, tables[name])
    return None


def _compare_hiding(plan: Plan, former: Settings, columns: list[tuple[str, ...]]) -> None:
    before, after = (Selection.of(settings, plan.config.overrides) for settings in (former, plan.settings))
    if not plan.first:
        plan.exposes.update(HiddenColumns(plan.home.pipeline_state.load(), before).exposed_by(after, columns))
    visible = (name for name in columns if after.follows(*name[:2]) and after.treatment(*name) == "keep")
    plan.namesakes.extend(
        exactly(*name) for name in visible if after.hides_namesake(name[2]) and not before.hides_namesake(name[2])
    )


def compare_hiding_with_holder(plan: Plan) -> None:
    """For a take-over on a team's clusters, where this folder may not know what has been hidden since its backup."""
    if state := plan.pipeline().runtime.holders_state():
        before = Selection(**state.selection)
        after = before.but(**{name: getattr(plan.settings, name) for name in plan.given & state.selection.keys()})
        plan.exposes.clear()
        plan.exposes.update(HiddenColumns(state.pipeline_state, before).exposed_by(after, []))


def _source(home: Home, config: Config, given: Settings) -> postgres.Parameters | None:
    if given.source is None:
        password = {"password": given.source_password.get_secret_value()} if given.source_password else {}
        return None if config.demo is not False else _with_newest_password(home.source_parameters | password)
    if config.demo:
        raise AnotherSource(home, "the demo")
    source = _logged_in(given)
    if config.demo is False:
        remembered, known = home.secrets.read().source, home.last_seen.read().source
        if any(source[part] != remembered[part] for part in ("host", "port", "dbname")):
            with postgres.connect(source) as connection:
                now = replication.source_state(connection, "")
            # The same database at a new address is no other source.
            if not known or (now.system_id, now.database_oid) != (known.system_id, known.database_oid):
                raise AnotherSource(home, postgres.describe(remembered))
    return source


def _logged_in(given: Settings) -> postgres.Parameters:
    assert given.source is not None
    text = given.source.get_secret_value()
    if given.source_password and "password" not in (parameters := postgres.parse(text, "source")[0]):
        text = make_conninfo("", **parameters, password=given.source_password.get_secret_value())
    return postgres.resolve(text)


def _with_newest_password(remembered: postgres.Parameters) -> postgres.Parameters:
    try:
        return postgres.resolve(make_conninfo("", **remembered))
    except Unreachable as error:
        if "password" not in error.message:
            raise
        try:
            return postgres.resolve(make_conninfo("", **{k: v for k, v in remembered.items() if k != "password"}))
        except Unreachable:
            raise error from None


def preflight(plan: Plan, connection: postgres.Connection, source: postgres.Parameters) -> Preflight:
    return Preflight(
        connection,
        source,
        Selection.of(plan.settings, plan.config.overrides),
        publication=plan.config.publication,
        owns_publication=plan.config.owns_publication,
        slot=f"cdcctl_{plan.config.id}",
        allow_unlimited_wal=plan.settings.allow_unlimited_wal,
        standby=plan.settings.standby,
    )


def _for_source(plan: Plan, connection: postgres.Connection, was: Config) -> None:
    assert plan.source is not None
    config = plan.config
    if plan.first:
        # Whoever made it may have typed its name unquoted too, and Postgres then folded it.
        spellings = (config.publication, config.publication.lower())
        config.publication = next(
            (name for name in spellings if replication.publication(connection, name)), spellings[0]
        )
        config.owns_publication = replication.publication(connection, config.publication) is None
        plan.creates.extend([f"publication {config.publication}"] if config.owns_publication else [])
        plan.creates.append(f"replication slot cdcctl_{config.id}")
    checking = preflight(plan, connection, plan.source)
    plan.checks.extend(checking.run())
    if any(check.name == "tables" and check.status == "ok" for check in plan.checks):
        require_matches(connection, plan.settings, configuration.validated(was.settings))
        found = checking.discovery
        size_of = cache(partial(_size, connection, found.tables))
        _compare_tables(plan, was, list(found.wanted), size_of)
        for name, table in found.tables.items() if plan.first else ():
            size, columns = size_of(name) or Size(0, 0), [column.name for column in table.columns]
            stopped = found.obstacles.get(name)
            plan.tables.append(
                PlannedTable(exactly(*name), size.rows, size.bytes, stopped, *name, bool(table.key), columns)
            )


def require_matches(connection: postgres.Connection, settings: Settings, former: Settings) -> None:
    """A new pattern that matches nothing is likely a slip, and a slip in a column's pattern is a leak."""
    tables, (new, old) = catalog.list_tables(connection), (Selection.of(each, []) for each in (settings, former))
    for setting in ("tables", "exclude", "history", "keep_dropped_partitions", TABLE_RULES, "column_patterns"):
        if patterns := [pattern for pattern in getattr(new, setting) if pattern not in getattr(old, setting)]:
            names: list[Any] = catalog.list_columns(connection) if setting == "column_patterns" else list(tables)
            for pattern in patterns:
                require_match(pattern, names)
    for pattern, rules in new.table_rules.items():
        if rules.where and rules.where != old.table_rules.get(pattern, TableRules()).where:
            oids = [oid for name, oid in tables.items() if matches(pattern, *name) and new.follows(*name)]
            row_filters.require_sound(connection, rules.where, list(catalog.Catalog().read(connection, oids).values()))
