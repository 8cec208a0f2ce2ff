import pytest

from cdcctl.clients import postgres as client
from cdcctl.errors import Unhealthy, Unreachable
from cdcctl.lifecycle import plans
from cdcctl.settings import Settings
from tests.support import postgres


def problems(cdcctl, url, *more, code=4):
    checks = cdcctl.json("source", "check", "--source", url, *more, code=code)["checks"]
    return {check["name"]: check["fix"] for check in checks if check["status"] == "problem"}


def test_every_check_runs_and_its_sql_fixes_it(cdcctl, server):
    server.sql("CREATE ROLE strict_app")
    server.sql("CREATE DATABASE strict OWNER strict_app")
    server.sql(
        """CREATE ROLE "Weak role" LOGIN PASSWORD 'x'; SET ROLE strict_app; CREATE SCHEMA "My schema";
        CREATE TABLE "My schema".bare (a int NOT NULL UNIQUE);
        CREATE TABLE guarded (id int PRIMARY KEY); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE UNLOGGED TABLE quick (id int PRIMARY KEY)""",
        "strict",
    )
    url = server.url("strict", "Weak%20role", "x")
    found = problems(cdcctl, url)
    assert list(found) == [
        "replication right",
        "publication",
        'table "My schema".bare',
        "table public.guarded",
        "table public.quick",
    ]
    assert "rds_replication" in found["replication right"]
    assert "not ready" in cdcctl.fails("up", "--runtime", "local", "--source", url, code=4)
    assert not cdcctl.home.exists()
    for _ in range(5):
        for fix in found.values():
            server.sql(fix, "strict")
        found = problems(cdcctl, url, code=None)
    assert found == {}


def test_a_server_that_is_not_set_up(cdcctl):
    with postgres.server(wal_level="replica", max_replication_slots=0, max_wal_senders=0) as plain:
        found = problems(cdcctl, plain.url())
    assert list(found) == ["wal_level", "free slots", "free senders"]
    assert "rds.logical_replication" in found["wal_level"]


def test_no_setting_is_made_on_a_session_that_may_be_shared(server, monkeypatch):
    """A pooler passes on only the startup options that it tracks, such as search_path."""
    monkeypatch.setattr(client, "make_conninfo", lambda *_, **__: server.url() + "?options=-csearch_path%3Dpg_catalog")
    with pytest.raises(Unreachable, match="pooler"):
        client.connect({})


def test_someone_elses_publication_is_the_list_of_tables(cdcctl, server):
    server.sql("CREATE TABLE other (id int PRIMARY KEY); CREATE PUBLICATION theirs FOR TABLE other")
    up = ("up", "--runtime", "local", "--source", server.url(), "--publication", "theirs", "--dry-run")
    plan = cdcctl.json(*up)
    assert [table["name"] for table in plan["tables"]] == ["public.other"]
    assert [thing.split()[0] for thing in plan["creates"]] == ["replication"]
    assert "ADD TABLE public.orders" in cdcctl.json(*up, "--table", "orders")["tables"][0]["stopped"]
    server.sql("DROP PUBLICATION theirs; DROP TABLE other")


@pytest.mark.parametrize("made", ['"SalesFeed"', "SalesFeed"])
def test_a_publication_is_found_by_its_name_with_capitals(cdcctl, server, made):
    server.sql(f"CREATE PUBLICATION {made} FOR TABLE orders")
    plan = cdcctl.json("up", "--runtime", "local", "--source", server.url(), "--publication", "SalesFeed", "--dry-run")
    server.sql(f"DROP PUBLICATION {made}")
    assert [thing.split()[0] for thing in plan["creates"]] == ["replication"]


@pytest.mark.parametrize(
    ("names", "refused"),
    [
        ("*", True),
        ('FIRST 2 (a, "*")', True),
        ('a, "Debezium Streaming"', True),
        ("ANY 1 (a, b)", False),
        ('"a*"', False),
    ],
)
def test_it_must_not_qualify_as_a_synchronous_standby(cdcctl, names, refused):
    with postgres.server(synchronous_standby_names=names) as waiting:
        assert ("synchronous standbys" in problems(cdcctl, waiting.url(), code=None)) == refused


def test_row_security_on_a_partitioned_table_counts(cdcctl, server):
    server.sql("CREATE DATABASE parted")
    server.sql(
        """CREATE ROLE viewer LOGIN REPLICATION PASSWORD 'x';
        CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p PARTITION OF t DEFAULT;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t, p TO viewer;
        CREATE PUBLICATION theirs FOR TABLE t""",
        "parted",
    )
    found = problems(cdcctl, server.url("parted", "viewer", "x"), "--publication", "theirs")
    assert found == {"table public.t": "ALTER ROLE viewer BYPASSRLS;"}


def test_a_managed_services_own_schemas_and_settings_are_left_alone(cdcctl):
    with postgres.server() as managed:
        managed.sql("""
            CREATE ROLE supabase_admin; CREATE ROLE azure_pg_admin; CREATE SCHEMA auth AUTHORIZATION supabase_admin;
            CREATE TABLE auth.users (id int PRIMARY KEY); CREATE TABLE users (id int PRIMARY KEY)""")
        up = ("up", "--runtime", "local", "--source", managed.url(), "--dry-run")
        for patterns, tables in (([], ["public.users"]), (["users"], ["public.users"]), (["auth.*"], ["auth.users"])):
            plan = cdcctl.json(*up, *(f"--table={pattern}" for pattern in patterns))
            assert [table["name"] for table in plan["tables"]] == tables
        (limit,) = [
            c for c in cdcctl.json("source", "check", "--source", managed.url())["checks"] if c["name"] == "WAL limit"
        ]
        assert "ALTER SYSTEM" not in limit["fix"]


def test_a_dry_run_prints_the_plan_and_changes_nothing(cdcctl, server):
    told = cdcctl.run("up", "--runtime", "local", "--source", server.url(), "--dry-run").stdout
    assert "1 table, about 2 rows" in told
    assert "replication slot" in told
    assert postgres.PASSWORD not in told
    assert not cdcctl.home.exists()
    assert not server.sql("SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication")


def test_off_loopback_it_asks_and_wants_a_wal_limit(server, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "is_loopback", lambda _: False)
    given = {"source": server.url(), "home": tmp_path / "home", "runtime": "local"}
    with pytest.raises(Unhealthy, match="max_slot_wal_keep_size"):
        plans.make(Settings(**given)).require_sound_source()
    accepted = plans.make(Settings(**given, allow_unlimited_wal=True))
    accepted.require_sound_source()
    assert accepted.needs_consent


def test_keywords_variables_and_pgpass(cdcctl, server):
    passfile = cdcctl.folder / "pgpass"
    passfile.write_text(f"127.0.0.1:{server.port}:*:postgres:{postgres.PASSWORD}\n")
    passfile.chmod(0o600)
    cdcctl.run(
        "source", "check", "--source", f"host=127.0.0.1 port={server.port} user=postgres", PGPASSFILE=str(passfile)
    )
    variables = {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(server.port),
        "PGUSER": "postgres",
        "PGPASSWORD": postgres.PASSWORD,
    }
    cdcctl.run("source", "check", "--source", "postgresql://", **variables)
