import os

import pytest
from confluent_kafka.admin import NewPartitions

from tests.e2e.faults.conftest import WRITE
from tests.support.command import eventually
from tests.support.writing import writing

TOPIC = "cdc.public.keyless"
DAEMONS = ["watchdog", "keeper", "loader"]


def test_a_lost_warehouse_is_rebuilt_from_the_topics(trial):
    (trial.cdcctl.home / "warehouse/cdcctl.duckdb").unlink()
    eventually((trial.cdcctl.home / "warehouse/cdcctl.duckdb").exists)
    trial.ends_exact(new_copies=[0, 0])


def test_a_lost_topic(trial):
    trial.cdcctl.pipeline.runtime.kafka.delete_topics([TOPIC])
    trial.ends_exact(new_copies=[0, 1])


def test_lost_offsets(trial):
    connect = trial.cdcctl.pipeline.runtime.connect
    trial.cdcctl.run("pause")
    trial.write()
    connect.request("DELETE", "/connectors/postgres-source/offsets")
    trial.cdcctl.run("resume")
    trial.ends_exact(new_copies=[1, 1])


@pytest.mark.slow
def test_a_lost_topic_of_offsets(trial):
    trial.cdcctl.pipeline.runtime.kafka.delete_topics(["connect-offsets"])
    trial.ends_exact(new_copies=[1, 1])


@pytest.mark.slow
def test_topics_are_trimmed_behind_the_loader_and_a_new_reader_gets_a_new_copy(trial):
    cdcctl = trial.cdcctl
    cdcctl.run("up", CDCCTL_RETENTION_DAYS="0")
    kafka, runtime = cdcctl.pipeline.runtime.kafka, cdcctl.pipeline.runtime
    eventually(lambda: kafka.starts([TOPIC]) == kafka.ends([TOPIC]))
    runtime.stop(["loader"])
    runtime.start(["loader"])
    cdcctl.wait()
    runtime.signal("loader", "STOP")
    trial.write()
    eventually(lambda: kafka.ends([TOPIC])[TOPIC] > kafka.starts([TOPIC])[TOPIC])
    cdcctl.fails("wait", "--timeout", "5", code=4)
    runtime.signal("loader", "CONT")
    trial.ends_exact(new_copies=[0, 0])

    cdcctl.run("up", CDCCTL_RETENTION_DAYS="")
    (cdcctl.home / "warehouse/cdcctl.duckdb").unlink()
    eventually((cdcctl.home / "warehouse/cdcctl.duckdb").exists)
    trial.ends_exact(new_copies=[1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folders", "new_copies"), [(f"{TOPIC}-0", [0, 1]), ("[c_]*-0", [1, 1])], ids=["one topic", "every topic"]
)
def test_a_power_cut_takes_the_tail_off_the_brokers_log(trial, source, folders, new_copies):
    """The broker syncs before it answers, so this takes more than a power cut could."""
    pipeline = trial.cdcctl.pipeline
    pipeline.runtime.stop(DAEMONS)
    segments = [path for path in pipeline.home.data("kafka").glob(f"{folders}/*.log") if "metadata" not in str(path)]
    pipeline.runtime.signal("kafka", "STOP")
    sizes = {path: path.stat().st_size for path in segments}
    pipeline.runtime.signal("kafka", "CONT")
    trial.write()
    ((written,),) = source.sql("SELECT pg_current_wal_lsn()")
    eventually(lambda: source.sql(f"SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{written}'"))

    for service in ("connect", "kafka"):
        pipeline.runtime.signal(service, "STOP")
    for path, size in sizes.items():
        os.truncate(path, size)
    for service in ("connect", "kafka"):
        pipeline.runtime.signal(service, "KILL")
    pipeline.runtime.start(DAEMONS)
    trial.ends_exact(new_copies=new_copies)


@pytest.mark.slow
def test_a_broker_that_is_killed_among_commits_leaves_no_transaction_hanging(trial, source):
    """Several times, since only some kills meet a transaction that is half committed."""
    with writing(source.connect, WRITE, pause=0.02):
        for _ in range(4):
            trial.cdcctl.pipeline.runtime.signal("kafka", "KILL")
            trial.cdcctl.wait()
    trial.ends_exact(new_copies=[0, 0])


def test_the_broker_syncs_every_write(trial):
    assert "log.flush.interval.messages=1\n" in (trial.cdcctl.home / "conf/kafka/kafka.properties").read_text()


def test_doctor_finds_what_was_changed_by_hand(trial):
    cdcctl, pipeline = trial.cdcctl, trial.cdcctl.pipeline
    pipeline.runtime.kafka.admin.create_partitions([NewPartitions(TOPIC, 3)])[TOPIC].result()
    pipeline.runtime.connect.apply(
        "postgres-source", pipeline.runtime.connect.config("postgres-source") | {"poll.interval.ms": "30"}
    )
    trial.ends_exact(new_copies=[0, 0])
    problems = {
        finding["name"]: finding
        for finding in cdcctl.json("doctor", code=4)["findings"]
        if finding["status"] == "problem"
    }
    assert problems.keys() == {"topics", "connectors"}
    assert "poll.interval.ms" in problems["connectors"]["detail"]

    cdcctl.run("connector", "apply")
    cdcctl.run("table", "resync", "keyless")
    trial.ends_exact(new_copies=[0, 1])
    cdcctl.run("doctor")


@pytest.mark.slow
def test_doctor_finds_a_slot_that_stands_still(trial):
    trial.cdcctl.run("pause")
    findings = trial.cdcctl.json("doctor", code=4)["findings"]
    trial.cdcctl.run("resume")
    assert {finding["name"] for finding in findings if finding["status"] == "problem"} == {
        "pipeline",
        "heartbeat",
        "slot",
    }


@pytest.mark.slow
def test_a_crash_loop_is_reported_with_its_cause(trial):
    warehouse = trial.cdcctl.home / "warehouse/cdcctl.duckdb"
    warehouse.with_suffix(".new").write_text("not a database" * 1000)
    warehouse.with_suffix(".new").replace(warehouse)
    told = eventually(
        lambda: [p for p in trial.cdcctl.pipeline.home.report.read().problems if "not a valid DuckDB" in p.message]
    )
    assert told[0].message.startswith("loader keeps crashing")
    warehouse.unlink()
    assert not trial.cdcctl.wait().stopped
