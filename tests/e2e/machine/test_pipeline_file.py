"""One pipeline, made from its file alone, by a role that may read only some columns. Each kind of entry is changed."""

import hmac
import random
from collections import Counter

import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running
from tests.support.traces import traces

KEY = "a-key-that-two-pipelines-share"
SOURCE = """
    CREATE ROLE app; CREATE ROLE cdc LOGIN REPLICATION PASSWORD 'reader-password';
    CREATE TYPE plan AS ENUM ('free', 'paid');
    CREATE TABLE users (id int PRIMARY KEY, email text, ssn text, region text, plan plan, bio text);
    ALTER TABLE users ALTER bio SET STORAGE EXTERNAL;
    INSERT INTO users SELECT n, n || '@example.com', 'ssn-4711', (ARRAY['eu', 'us'])[n % 2 + 1], 'free',
        repeat(n::text, 3000) FROM generate_series(1, 20) n;
    CREATE TABLE visits (region text, page text); ALTER TABLE visits REPLICA IDENTITY FULL;
    INSERT INTO visits VALUES ('eu', 'a'), ('eu', 'a'), ('us', 'page-of-4712'), (NULL, 'b');
    CREATE TABLE orders (id int PRIMARY KEY, total int, note text);
    INSERT INTO orders SELECT n, n, 'note-4713' FROM generate_series(1, 20) n;
    CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1);
    CREATE PUBLICATION shared FOR TABLE users, visits, later, orders (id, total) WHERE (id > 10);
    GRANT SELECT (id, email, region, plan, bio) ON users TO cdc; GRANT SELECT ON visits, later TO cdc;
    GRANT SELECT (id, total) ON orders TO cdc"""
FILE = """
source = "postgresql://cdc@127.0.0.1:{port}/postgres"
source_password_file = "password"
hash_key_file = "key"
publication = "shared"
prometheus = false
exclude = ["later"]  # Not yet.

[table."public.users"]
columns = ["id", "email", "region", "bio"]
hash = ["email"]
where = "region = 'eu' AND plan = 'free'"

[table.visits]
where = "region = 'eu'"
"""


@pytest.fixture(scope="module")
def source():
    with postgres.server(major=18) as started:
        started.sql(SOURCE)
        yield started


@pytest.fixture(scope="module")
def own(source, tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("file"))
    for name, text in {
        "cdcctl.toml": FILE.format(port=source.port),
        "password": "reader-password\n",
        "key": KEY,
    }.items():
        (cdcctl.folder / name).write_text(text)
    assert cdcctl.json("up", "--dry-run")["differs"]
    with running(cdcctl):
        assert not cdcctl.wait().stopped
        yield cdcctl


def edit(cdcctl, old, new):
    text = (cdcctl.folder / "cdcctl.toml").read_text()
    assert old in text
    (cdcctl.folder / "cdcctl.toml").write_text(text.replace(old, new, 1))


def plan(cdcctl):
    document = cdcctl.json("up", "--dry-run")
    assert document["differs"] == bool(document["changes"])
    return {f"{change['action']} {change['kind']} {change['name']}" for change in document["changes"]}


def assert_same(cdcctl, source, copied, expected):
    assert not cdcctl.wait().stopped
    assert Counter(map(tuple, cdcctl.rows(copied))) == Counter(source.sql(expected))


def test_only_the_listed_columns_and_the_rows_that_pass_arrive_whatever_changes(own, source):
    draw = random.Random(1)
    with source.connect() as application:
        for step in range(150):
            id_, region = draw.randrange(30), draw.choice(["'eu'", "'us'", "NULL"])
            application.execute(
                draw.choice([
                    f"UPDATE users SET region = {region} WHERE id = {id_}",
                    f"UPDATE users SET plan = '{draw.choice(['free', 'paid'])}' WHERE id = {id_}",
                    f"UPDATE users SET id = -id, region = {region} WHERE abs(id) = {id_}",
                    f"UPDATE users SET bio = repeat('{id_}b', 3000) WHERE id = {id_}",
                    f"DELETE FROM users WHERE id = {id_}",
                    f"INSERT INTO users VALUES ({100 + step}, 'e', 'ssn-4711', {region}, 'free', '')",
                    f"INSERT INTO visits VALUES ({region}, '{id_ % 3}')",
                    f"UPDATE visits SET region = {region} WHERE page = '{id_ % 3}'",
                    f"DELETE FROM visits WHERE page = '{id_ % 3}' AND region = {region}",
                    f"UPDATE orders SET id = 31 - id WHERE id = {id_} AND 31 - id NOT IN (SELECT id FROM orders)",
                    f"UPDATE orders SET total = total + 1 WHERE id = {id_}",
                ])
            )  # fmt: skip
    source.sql("ALTER TABLE users ADD nickname text DEFAULT 'nick-4714'; UPDATE users SET email = 'x' || id")
    source.sql("UPDATE visits SET page = page WHERE region = 'us'")
    passing = "FROM users WHERE region = 'eu' AND plan = 'free'"
    assert_same(own, source, "SELECT * EXCLUDE (email) FROM users", f"SELECT id, region, bio {passing}")
    assert_same(own, source, "FROM visits", "SELECT * FROM visits WHERE region = 'eu'")
    assert_same(own, source, "FROM orders", "SELECT id, total FROM orders WHERE id > 10")
    (id_, email), *_ = own.rows("SELECT id, email FROM users")
    assert email == hmac.new(KEY.encode(), f"x{id_}".encode(), "sha256").hexdigest()
    assert own.json("verify")["equal"]
    assert [own.table("public", name).copies for name in ("users", "visits", "orders")] == [1, 1, 1]
    assert not traces(own, "-471")


def test_a_second_up_changes_nothing_however_the_file_is_saved(own):
    path, pids = own.folder / "cdcctl.toml", {name: each.pid for name, each in own.pipeline.runtime.processes().items()}
    text = path.read_text()
    path.write_text(text.replace(" = [", "=[ ").replace("\n[", "\n  ["), "utf-8-sig", newline="\r\n")
    assert not plan(own)
    own.run("table", "add", "later")
    assert b"# Not yet.\r\n" in path.read_bytes() and b'"later"' not in path.read_bytes()
    own.run("up")
    assert not plan(own) and own.table("public", "later").state in ("live", "copying")
    assert pids == {name: each.pid for name, each in own.pipeline.runtime.processes().items()}
    path.write_text(text)
    assert plan(own) == {"change setting exclude", "remove table public.later"}
    assert "would remove the table public.later" in own.fails("up", code=2)
    own.run("up", "--yes")
    assert not plan(own)


@pytest.mark.slow
def test_each_kind_of_entry_is_planned_applied_and_taken_out_again(own, source):
    before = (own.folder / "cdcctl.toml").read_text()
    (own.folder / "jobs").mkdir()
    (own.folder / "jobs/pages.sql").write_text("SELECT page, count(*) AS n FROM visits GROUP BY page")
    entries = 'warehouse = ["duckdb", "iceberg"]\njobs = ["jobs/*.sql"]\nalert_wal_gb = 3\n'
    edit(own, "prometheus", f"{entries}prometheus")
    edit(own, '"region", "bio"]', '"region", "plan"]\nhistory = true')
    edit(own, "[table.visits]\nwhere = \"region = 'eu'\"", '[table.visits]\nwhere = "region IS NOT NULL"')
    assert plan(own) == {
        *("add warehouse iceberg", "add job pages", "add history public.users"),
        *("change setting alert_wal_gb", "change setting table"),
        *("purge column public.users.bio", "expose column public.users.plan", "copy table public.users"),
        *("expose rows public.visits", "copy table public.visits"),
    }
    sizes = {c["name"]: c["rows"] for c in own.json("up", "--dry-run")["changes"] if c["action"] == "copy"}
    assert [(sizes["public.visits"],)] == source.sql("SELECT count(*) FROM visits")
    own.run("up", "--yes")
    assert not plan(own)
    assert_same(own, source, "FROM pages", "SELECT page, count(*) FROM visits WHERE region NOTNULL GROUP BY 1")
    passing = "SELECT id, plan::text FROM users WHERE region = 'eu' AND plan = 'free'"
    assert_same(own, source, "SELECT id, plan FROM _cdc_history_public.users WHERE _cdc_valid_to IS NULL", passing)
    assert own.json("verify")["equal"] and own.pipeline.home.settings.alert_wal_gb == 3

    (own.folder / "jobs/pages.sql").write_text("SELECT count(*) AS n FROM visits")
    assert plan(own) == {"rebuild job pages"}
    own.run("up")
    assert_same(own, source, "FROM pages", "SELECT count(*) FROM visits WHERE region NOTNULL")
    (own.folder / "total.sql").write_text("SELECT sum(total) AS total FROM orders")
    own.run("flink", "submit", "total.sql")
    assert '"total.sql"' in (own.folder / "cdcctl.toml").read_text() and not plan(own)

    own.run("init", "--yes")
    assert not plan(own) and "reader-password" not in (own.folder / "cdcctl.toml").read_text()
    (own.folder / "cdcctl.toml").write_text(before)
    assert plan(own) >= {
        "remove warehouse iceberg",
        "remove job pages",
        "remove job total",
        "remove history public.users",
    }
    own.run("up", "--yes")
    assert not plan(own) and not own.json("flink", "list")["jobs"]
    assert (own.pipeline.home.settings.warehouse, own.pipeline.home.settings.alert_wal_gb) == (["duckdb"], 1)
    assert_same(own, source, "FROM visits", "SELECT * FROM visits WHERE region = 'eu'")


@pytest.mark.slow
def test_a_changed_publication_is_followed_and_a_rename_lifts_no_filter(own, source):
    source.sql("ALTER PUBLICATION shared SET TABLE users, visits, later, orders (id, total) WHERE (id < 5)")
    assert_same(own, source, "FROM orders", "SELECT id, total FROM orders WHERE id < 5")
    source.sql("ALTER TABLE visits RENAME TO views")
    assert_same(own, source, "FROM views", "SELECT * FROM views WHERE region = 'eu'")
    source.sql("ALTER TABLE views RENAME region TO area")
    assert "reads region, which is none of its columns" in own.wait().stopped["public.views"]
    source.sql("ALTER TABLE views RENAME area TO region; ALTER TABLE views RENAME TO visits")
    source.sql("UPDATE users SET region = 'us' WHERE id = (SELECT min(id) FROM users WHERE region = 'eu')")
    assert own.json("verify", "--repair")["tables"]
