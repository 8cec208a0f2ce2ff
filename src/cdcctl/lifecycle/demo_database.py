"""The demo's database and its job, as the first `up` makes them."""

from cdcctl import assets
from cdcctl.clients import postgres
from cdcctl.folder.home import DEMO_DATABASE
from cdcctl.folder.jobs import Job
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.selection import Selection

JOB = "order_revenue_by_category"
# The standby of `chaos failover`, and its slot.
STANDBY = "demo_standby"


def jobs(selection: Selection) -> dict[str, Job]:
    if selection.follows("public", "orders") and selection.follows("public", "products"):
        return {JOB: Job(name=JOB, file=f"{JOB}.sql", sql=assets.text(f"sql/jobs/{JOB}.sql"))}
    return {}


def undo_drills(server: postgres.Connection) -> None:
    """What `chaos failover` may have left, if it was cut short."""
    server.execute("SELECT CASE WHEN pg_is_in_recovery() THEN pg_promote() END")
    for (name,) in server.execute("SELECT name FROM pg_settings WHERE setting = %s", [STANDBY]).fetchall():
        server.execute(f"ALTER SYSTEM RESET {name}")
        server.execute("SELECT pg_reload_conf()")
    replication.drop_slot(server, STANDBY)


def create(pipeline: Pipeline) -> None:
    with postgres.connect(pipeline.home.source_parameters | {"dbname": "postgres"}, plain=True) as server:
        undo_drills(server)
        if not postgres.value(server, "SELECT 1 FROM pg_database WHERE datname = %s", DEMO_DATABASE):
            server.execute(f"CREATE DATABASE {DEMO_DATABASE}")
        # In case a drill that had cut it off was killed.
        server.execute(f"ALTER DATABASE {DEMO_DATABASE} ALLOW_CONNECTIONS true")
    if pipeline.home.config.read().demo_seeded:
        return
    with connect_to_source(pipeline.home, plain=True) as shop, shop.transaction():
        if not postgres.value(shop, "SELECT to_regclass('public.orders')"):
            shop.execute(assets.text("sql/demo/shop.sql"))
    with pipeline.home.editing() as config:
        config.demo_seeded = True
