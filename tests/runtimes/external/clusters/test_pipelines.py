"""Two pipelines on one cluster, from `up` to `destroy`. Each test goes on from the one before."""

import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import httpx
import pytest
from confluent_kafka.admin import ConfigResource, NewTopic

from cdcctl.topics import envelope
from tests.runtimes.external.clusters.cluster import HTTP_PASSWORD, PASSWORD, TASK_MANAGERS, WORKERS
from tests.support import large_copies, postgres
from tests.support.command import Cdcctl, eventually
from tests.support.exactness import assert_exact
from tests.support.writing import writing

TABLES = """
    CREATE TABLE keyed (id bigserial PRIMARY KEY, note text, at timestamptz DEFAULT now());
    CREATE TABLE keyless (id bigint);
    ALTER TABLE keyless REPLICA IDENTITY FULL"""
# An upsert would hide a row that came twice, so each write goes to a keyless table too.
WRITE = "WITH made AS (INSERT INTO keyed (note) VALUES ('x') RETURNING id) INSERT INTO keyless TABLE made"
TOTALS = "SELECT MOD(id, 7) AS bucket, COUNT(*) AS n, MAX(id) AS newest FROM keyless GROUP BY MOD(id, 7)"
SCRIPT = """
    CREATE TABLE sink (id BIGINT, note STRING, PRIMARY KEY (id) NOT ENFORCED) WITH (
        'connector' = 'upsert-kafka', 'topic' = '{topic}', 'properties.bootstrap.servers' = '${{kafka}}',
        'key.format' = 'json', 'value.format' = 'json');
    INSERT INTO sink SELECT id, note FROM keyed;"""
PATIENCE = 400


def start(cdcctl):
    cdcctl.run("up")
    cdcctl.sql(WRITE)
    (cdcctl.folder / "totals.sql").write_text(TOTALS)
    cdcctl.run("flink", "submit", "totals.sql")


@pytest.fixture(scope="module")
def shop(prepared, cluster):
    with prepared("shop", TABLES) as cdcctl:
        cluster.run_acl_script(cdcctl.folder / "bundle", "pipeline", "shop")
        start(cdcctl)
        yield cdcctl


@pytest.fixture(scope="module")
def other(prepared, cluster):
    """Its prefix starts as the first one's does, its job has the same name, and it cannot see its job's state."""
    limits = {"CDCCTL_MAX_CHANGE_MB": "7", "CDCCTL_KAFKA_TRANSACTION_MINUTES": "1"}
    with prepared("shop2", TABLES, CDCCTL_FLINK_STATE=f"file://{cluster.state}", **limits) as cdcctl:
        cluster.grant("shop2", cdcctl.json("up", "--dry-run", code=4)["needs"]["acls"])
        start(cdcctl)
        yield cdcctl


def lost_and_doubled(cdcctl):
    """Rows of the source that the warehouse or the topic lacks, and that either has twice."""
    assert not cdcctl.wait(PATIENCE).stopped
    # A time in the workers' own zone would not fit its type.
    assert not cdcctl.table("public", "keyed").widened
    pipeline, once = cdcctl.pipeline, Counter(number for (number,) in cdcctl.sql("SELECT id FROM keyed"))
    table_schema = pipeline.home.pipeline_state.read().find(["keyless"])[0].table_schema
    reader = envelope.Reader(envelope.value_schema(table_schema))
    changes = [
        reader.read(message.value()) for message in pipeline.runtime.kafka.read(table_schema.topic) if message.value()
    ]
    found = [Counter(int(n) for (n,) in cdcctl.rows(f"SELECT id FROM public.{name}")) for name in ("keyed", "keyless")]
    found.append(Counter(change["after"]["id"] for change in changes if change["after"]))
    return sum((once - each).total() for each in found), sum((each - once).total() for each in found)


def assert_whole(cdcctl):
    assert lost_and_doubled(cdcctl) == (0, 0)
    totals = [tuple(map(int, row)) for row in cdcctl.rows("FROM streams.totals")]
    assert sorted(totals) == sorted(cdcctl.sql(TOTALS))
    # A new copy would have hidden a loss.
    assert [cdcctl.table("public", name).copies for name in ("keyed", "keyless")] == [1, 1]


def job_run(cdcctl):
    return cdcctl.pipeline.home.job_states.read().jobs["totals"].run


def names_on(cluster):
    """All that the clusters hold, of any pipeline."""
    admin = cluster.admin()
    jobs = cluster.get("jobmanager", "/jobs/overview")["jobs"]
    return {
        *(f"topic {name}" for name in cluster.metadata().topics),
        *(f"group {group.group_id}" for group in admin.list_consumer_groups().result().valid),
        *(f"subject {name}" for name in cluster.get("registry", "/apis/ccompat/v7/subjects?deleted=true")),
        *(f"connector {name}" for name in cluster.get(WORKERS[0], "/connectors")),
        *(f"job {job['name']}" for job in jobs if job["state"] not in ("FINISHED", "CANCELED", "FAILED")),
        *(f"state {path.name.partition('-')[0]}-" for path in cluster.state.iterdir()),
    }


def is_of(prefix, name):
    return name.partition(" ")[2].startswith((f"{prefix}.", f"{prefix}-"))


def test_two_pipelines_share_the_cluster(cluster, request):
    before = names_on(cluster)
    shop, other = map(request.getfixturevalue, ("shop", "other"))
    for cdcctl in (shop, other):
        assert_whole(cdcctl)
        assert eventually(lambda cdcctl=cdcctl: cdcctl.json("status", code=None)["healthy"])
    added = names_on(cluster) - before
    assert {"connector shop-postgres-source", "job shop-totals", "job shop2-totals", "topic shop-totals"} <= added
    assert not [name for name in added if not (is_of("shop", name) or is_of("shop2", name) or " __" in name)]
    assert [found["name"] for found in shop.json("connector", "list")["connectors"]] == ["postgres-source"]
    assert all(found["subject"].startswith("shop.") for found in shop.json("schema", "list")["subjects"])
    for command in ("verify", "doctor"):
        shop.run(command)


def test_topics_take_three_replicas_with_two_in_sync(shop, other, cluster):
    admin = cluster.admin()
    topics = {name: topic for name, topic in cluster.metadata().topics.items() if name.startswith("shop")}
    assert {len(topic.partitions[0].replicas) for topic in topics.values()} == {3}
    for topic, future in admin.describe_configs([ConfigResource("topic", name) for name in topics]).items():
        assert future.result()["min.insync.replicas"].value == "2"
        assert future.result()["max.message.bytes"].value == str((8 if topic.name.startswith("shop2") else 65) << 20)
    assert "takes smaller records" in other.fails("up", code=4, CDCCTL_MAX_CHANGE_MB="9")


def test_no_secret_shows(shop, cluster):
    job, pipeline = f"/jobs/{job_run(shop).flink_id}", shop.pipeline
    shown = [cluster.get(WORKERS[0], f"/connectors/shop-postgres-source{page}") for page in ("", "/tasks")]
    shown += [cluster.get("jobmanager", job + page) for page in ("", "/config", "/plan", "/jobmanager/config")]
    assert all(shown)
    shown += [
        shop.run(*command).stdout for command in (["status", "--json"], ["logs", "-n", "999"], ["up", "--dry-run"])
    ]
    files = [pipeline.home.config.path, *cluster.folder.glob("*.log")]
    files += [path for path in (shop.folder / "bundle").glob("*/*") if path.is_file()]
    shown += [path.read_text(errors="replace") for path in files]
    for secret in (
        PASSWORD[:5] + ' "',
        "$x;=#",
        HTTP_PASSWORD,
        postgres.PASSWORD,
        pipeline.home.secrets.read().signing,
    ):
        assert not [text for text in map(str, shown) if secret in text]


def test_a_large_copy_is_fetched_with_the_pipelines_login(other):
    large_copies.create(other, "public.large", 400_000)
    other.wait(PATIENCE)
    other.run("table", "resync", "large")
    large_copies.assert_loaded_in_bulk(other, "public", "large")


def test_a_prefix_that_is_taken_is_refused(shop, tmp_path):
    told = Cdcctl(tmp_path, **shop.environment).fails("up", code=4)
    assert "The prefix shop is in use" in told
    assert not list(tmp_path.iterdir())


@contextmanager
def killed(cdcctl, cluster, choose):
    """Kills a process under load, and starts it again only once the pipeline has caught up without it."""
    run = job_run(cdcctl).id
    with writing(cdcctl.source, WRITE, pause=0.01):
        cdcctl.wait(PATIENCE)
        name, started = choose(), time.monotonic()
        cluster.kill(name)
        try:
            time.sleep(1)
            cdcctl.wait(PATIENCE)
            print(f"Caught up {time.monotonic() - started:.0f} s after {name} was killed")
            yield
        finally:
            cluster.start(name)
    cluster.await_all()
    assert job_run(cdcctl).id == run


def test_killing_a_partitions_leader(shop, cluster):
    def leader():
        return f"broker-{cluster.metadata().topics['shop.public.keyless'].partitions[0].leader}"

    with killed(shop, cluster, leader):
        shop.sql("CREATE TABLE born_meanwhile (id int PRIMARY KEY); INSERT INTO born_meanwhile VALUES (1)")
        shop.wait(PATIENCE)
    assert_whole(shop)
    assert_exact(shop, "public", "born_meanwhile")
    assert len(cluster.metadata().topics["shop.public.born_meanwhile"].partitions[0].replicas) == 3


def test_killing_the_worker_that_runs_debezium(shop, cluster):
    def worker():
        (task,) = cluster.get(WORKERS[0], "/connectors/shop-postgres-source/status")["tasks"]
        return next(name for name in WORKERS if task["worker_id"] == cluster.address(name))

    with killed(shop, cluster, worker):
        assert shop.json("connector", "list")["connectors"][0]["tasks"] == ["RUNNING"]
    assert_whole(shop)


def test_killing_the_task_manager_that_runs_the_job(shop, cluster):
    def task_manager():
        job = f"/jobs/{job_run(shop).flink_id}"
        vertex = cluster.get("jobmanager", job)["vertices"][0]["id"]
        return cluster.get("jobmanager", f"{job}/vertices/{vertex}")["subtasks"][0]["taskmanager-id"]

    with killed(shop, cluster, task_manager):
        assert shop.pipeline.runtime.flink.last_checkpoint(job_run(shop).flink_id, "restored")
    assert_whole(shop)


def test_a_job_that_outlasts_its_transaction_is_rebuilt(shop, other, cluster):
    before = [job_run(cdcctl).id for cdcctl in (shop, other)]
    with writing(other.source, WRITE, pause=0.01):
        other.wait(PATIENCE)
        for name in TASK_MANAGERS:
            cluster.kill(name)
    time.sleep(60)
    for name in TASK_MANAGERS:
        cluster.start(name)
    for cdcctl in (shop, other):
        cdcctl.sql(WRITE)
        assert_whole(cdcctl)
    assert [job_run(cdcctl).id in before for cdcctl in (shop, other)] == [True, False]


def test_down_stops_only_its_own_and_up_goes_on(shop, other, cluster):
    run = job_run(other).id
    assert other.json("down")["left_running"] is None
    states = {name: cluster.get(WORKERS[0], f"/connectors/{name}-postgres-source/status") for name in ("shop", "shop2")}
    assert [status["connector"]["state"] for status in states.values()] == ["RUNNING", "STOPPED"]
    assert {name for name in names_on(cluster) if name.startswith("job ")} == {"job shop-totals"}
    other.sql(WRITE)
    # With nothing but what the folder remembers.
    Cdcctl(other.folder).run("up")
    assert_whole(other)
    assert job_run(other).id == run


def test_as_the_unit_runs_it(other, cluster):
    unit = (other.folder / "bundle/systemd/cdcctl-shop2.service").read_text()
    command = shlex.split(next(line for line in unit.splitlines() if line.startswith("ExecStart=")).partition("=")[2])
    with Cdcctl(other.folder, command).start() as service:
        try:
            assert "is running" in service.stdout.readline()
        finally:
            service.terminate()
        assert service.wait(120) == 0
    assert cluster.get(WORKERS[0], "/connectors/shop2-postgres-source/status")["tasks"] == []
    other.run("up")
    assert_whole(other)


def test_the_keeper_serves_metrics_and_leaves_the_lease_at_rest(other):
    pipeline, lease = other.pipeline, other.pipeline.home.topics.lease
    before = pipeline.runtime.kafka.ends([lease])[lease]
    for _ in range(5):
        other.wait(PATIENCE)
    # The job's progress is noted now and then, but no round as such is.
    assert pipeline.runtime.kafka.ends([lease])[lease] < before + 5
    assert 'table="public.keyless"' in httpx.get(pipeline.runtime.url("keeper") + "/metrics", trust_env=False).text


def test_a_script_and_the_shell_log_in_as_the_pipeline(shop):
    file = shop.folder / "notes.sql"
    file.write_text(SCRIPT.format(topic="notes"))
    assert "does not start with shop-" in shop.fails("flink", "submit", file, code=2)
    file.write_text(SCRIPT.format(topic="${prefix}-notes"))
    shop.run("flink", "submit", file)
    assert eventually(lambda: next(shop.pipeline.runtime.kafka.read("shop-notes"), None)).key() == b'{"id":1}'
    shop.run("flink", "remove", "notes", "--yes")
    file.write_text("SHOW VIEWS;")
    assert "keyless" in shop.run("flink", "shell", "--file", file).stdout


def test_a_python_job_runs_on_the_teams_flink(shop):
    (shop.folder / "same.py").write_text(
        "def build(job):\n    job.result(job.table('keyed', 'id'), {'id': 'bigint'}, key='id')\n"
    )
    shop.run("flink", "submit", "same.py")
    shop.wait()
    assert shop.rows("SELECT count(*), sum(id) FROM streams.same") == shop.rows("SELECT count(*), sum(id) FROM keyed")
    shop.run("flink", "remove", "same", "--yes")


@pytest.mark.parametrize("daemon", ["keeper", "loader"])
def test_a_second_daemon_in_the_folder_is_fenced_off(shop, daemon):
    command = [sys.executable, "-m", "cdcctl.lifecycle.daemon", daemon, shop.home]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert second.returncode == 1
    assert f"A {daemon} already runs" in second.stderr


def test_a_copy_of_the_folder_can_neither_run_nor_destroy_the_pipeline(shop, cluster, tmp_path):
    copy, before = Cdcctl(tmp_path), names_on(cluster)
    shutil.copytree(shop.home, copy.home, ignore=shutil.ignore_patterns(".writing-*", "warehouse"))
    assert "is fenced off" in copy.fails("up", code=4)
    assert "is fenced off" in copy.json("down")["left_running"]
    assert "does not run the pipeline" in copy.fails("destroy", "--yes", code=1)
    assert "and nothing else" in copy.run("destroy", "--yes", "--force").stdout
    assert names_on(cluster) == before
    shop.sql(WRITE)
    assert_whole(shop)


def test_an_old_backup_takes_over_elsewhere_and_destroys_only_its_own(shop, other, cluster, source, tmp_path):
    moved, backup = Cdcctl(tmp_path), tmp_path / "shop.zip"
    try:
        with writing(shop.source, WRITE, pause=0.01):
            shop.run("backup", backup, CDCCTL_BACKUP_PASSPHRASE="open sesame")
            shop.sql(
                "CREATE TABLE newer (id int PRIMARY KEY); INSERT INTO newer VALUES (1); ALTER TABLE keyed ADD x int"
            )
            shop.run("table", "remove", "born_meanwhile")
            shop.wait(PATIENCE)
            run = job_run(shop).id
            moved.run("restore", backup, CDCCTL_BACKUP_PASSPHRASE="open sesame")
            assert "--take-over" in moved.fails("up", code=4)
            moved.run("up", "--take-over")
        eventually(lambda: not any(map(shop.pipeline.home.runs, ("supervisor", "keeper", "loader"))))
        assert f"{moved.home}, so this folder is fenced off" in shop.fails("wait", code=1)
        assert_whole(moved)
        assert_exact(moved, "public", "newer", "keyed")
        assert job_run(moved).id == run
        assert [table["name"] for table in moved.json("table", "list")["tables"]] == ["keyed", "keyless", "newer"]

        admin = cluster.admin()
        admin.create_topics([NewTopic("shop-made-by-hand", 1, 3)])["shop-made-by-hand"].result()
        kept = {name for name in names_on(cluster) if not is_of("shop", name)} | {"topic shop-made-by-hand"}
        flink_id = job_run(other).flink_id
        with writing(other.source, WRITE, pause=0.01):
            moved.run("destroy", "--yes")
    finally:
        print(moved.run("logs", "keeper", "-n", "200", code=None).stdout)
        moved.run("destroy", "--yes", "--force")
    eventually(lambda: names_on(cluster) <= kept, 20)
    assert names_on(cluster) == kept
    assert source.sql("SELECT slot_name FROM pg_replication_slots") == [(other.pipeline.home.slot,)]
    assert_whole(other)
    assert job_run(other).flink_id == flink_id
