"""What `up` is about to do: one plan serves the preview and the real thing. Making it changes nothing."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from cdcctl import settings as configuration
from cdcctl.checks import Check
from cdcctl.clients import postgres
from cdcctl.errors import Unhealthy, Unreachable, UsageError
from cdcctl.folder.config import Config, Secrets
from cdcctl.folder.home import Home
from cdcctl.lifecycle.pipeline import Pipeline, default_runtime, runtime_class, warehouse_class
from cdcctl.runtimes.workload import Findings, Needs, NewTable
from cdcctl.settings import PREFIX, Settings
from cdcctl.settings.external import PASSWORDS
from cdcctl.source import catalog, replication
from cdcctl.source.preflight import Preflight
from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.patterns import exactly, require_match
from cdcctl.tables.selection import Selection, Treatment
from cdcctl.warehouses.base import Estimate

_FIXED = ("runtime", "topic_prefix", "publication")
_NEVER_REMEMBERED = {
    "home",
    "source",
    "postgres_warehouse_url",
    *PASSWORDS,
    *(name for name in Settings.model_fields if "passphrase" in name),
}
_HIDING = ("exclude_columns", "hash_columns")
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
    # The warehouses that it would begin to fill, and those that it would leave as they are.
    adds: list[str] = field(default_factory=list)
    leaves: list[str] = field(default_factory=list)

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


def make(given: Settings, home: Home | None = None) -> Plan:
    home = home or Home(given.home)
    config = home.config.load() if home.exists() else Config()
    first, former = config.demo is None, configuration.validated(config.settings)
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
    source = _source(home, config, given)
    secrets.source = source or secrets.source
    plan = Plan(home, config, settings, first, secrets, frozenset(given.model_fields_set), source)
    plan.adds.extend(kind for kind in settings.warehouse if first or kind not in former.warehouse)
    plan.leaves.extend(kind for kind in former.warehouse if not first and kind not in settings.warehouse)
    config.demo = source is None
    config.publication = config.publication or settings.publication or f"cdcctl_{config.id}"
    if source is None:
        plan.creates.extend(["the demo's database, ecommerce"] if first else [])
        _compare_hiding(plan, former, [])
        return plan
    # Plain, since it is not known yet that no pooler shares the session with the application.
    with postgres.connect(source, plain=True) as connection:
        is_changed = any(getattr(settings, name) != getattr(former, name) for name in _HIDING)
        _compare_hiding(plan, former, catalog.list_columns(connection) if is_changed else [])
        return _for_source(plan, connection, former)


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
        after = before.but(**plan.settings.model_dump(include=set(plan.given & state.selection.keys())))
        plan.exposes.clear()
        plan.exposes.update(HiddenColumns(state.pipeline_state, before).exposed_by(after, []))


def _source(home: Home, config: Config, given: Settings) -> postgres.Parameters | None:
    if given.source is None:
        return None if config.demo is not False else _with_newest_password(home.secrets.read().source)
    if config.demo:
        raise AnotherSource(home, "the demo")
    source = postgres.resolve(given.source.get_secret_value())
    if config.demo is False:
        remembered, known = home.secrets.read().source, home.last_seen.read().source
        if any(source[part] != remembered[part] for part in ("host", "port", "dbname")):
            with postgres.connect(source) as connection:
                now = replication.source_state(connection, "")
            # The same database at a new address is no other source.
            if not known or (now.system_id, now.database_oid) != (known.system_id, known.database_oid):
                raise AnotherSource(home, postgres.describe(remembered))
    return source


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
    )


def _for_source(plan: Plan, connection: postgres.Connection, former: Settings) -> Plan:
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
        require_matches(connection, plan.settings, former)
        for name, table in checking.discovery.tables.items() if plan.first else ():
            size = catalog.Size(0, 0)
            with suppress(psycopg.errors.LockNotAvailable), connection.transaction():  # It may be being altered.
                connection.execute("SET LOCAL lock_timeout = '500ms'")
                size = catalog.size(connection, table)
            stopped = checking.discovery.obstacles.get(name)
            plan.tables.append(PlannedTable(exactly(*name), size.rows, size.bytes, stopped, *name, bool(table.key)))
    return plan


def require_matches(connection: postgres.Connection, settings: Settings, former: Settings) -> None:
    """A new pattern that matches nothing is likely a slip, and a slip in a column's pattern is a leak."""
    tables: list[Any] = list(catalog.list_tables(connection))
    for setting in ("tables", "exclude", "history", *_HIDING):
        for pattern in (pattern for pattern in getattr(settings, setting) if pattern not in getattr(former, setting)):
            names = catalog.list_columns(connection) if setting in _HIDING else tables
            require_match(pattern, names)
