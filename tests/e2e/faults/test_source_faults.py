import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdcctl.folder import mailbox
from tests.support.command import eventually


def test_the_source_crashes_and_comes_back(trial, source):
    trial.write()
    source.stop()
    eventually(lambda: "Cannot connect" in trial.cdcctl.run("status", code=None).stdout)
    source.start()
    trial.ends_exact(new_copies=[0, 0])


def test_the_network_drops(trial, network):
    trial.write()
    network.drop()
    trial.ends_exact(new_copies=[0, 0])


@pytest.mark.slow
def test_the_network_hangs(trial, network):
    network.hang()
    trial.write()
    time.sleep(3)
    network.mend()
    trial.ends_exact(new_copies=[0, 0])


def test_commands_that_could_not_be_sent_are_sent_again(trial, source):
    ((signature,),) = source.sql(
        "SELECT oid::regprocedure FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 17"
    )
    source.sql(f"REVOKE EXECUTE ON FUNCTION {signature} FROM PUBLIC; ALTER TABLE keyed ADD note text DEFAULT 'x'")
    try:
        eventually(lambda: trial.cdcctl.pipeline.home.pipeline_state.read().command_xid)
    finally:
        source.sql(f"GRANT EXECUTE ON FUNCTION {signature} TO PUBLIC")
    trial.ends_exact(new_copies=[0, 0])
    source.sql("ALTER TABLE keyed DROP note")


def set_standbys(source, names):
    source.psql(
        f"ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf(); SELECT pg_sleep(0.3)"
    )


def test_it_does_not_become_the_synchronous_standby(trial, source):
    set_standbys(source, "ANY 1 (replica, *)")
    try:
        assert "synchronous_standby_names" in trial.cdcctl.fails("up", code=4)
        eventually(lambda: not source.sql("SELECT FROM pg_stat_replication"))
        assert "synchronous_standby_names" in trial.cdcctl.run("status", code=4).stdout
    finally:
        set_standbys(source, "")
    trial.ends_exact(new_copies=[0, 0])


def test_a_commit_that_waits_for_a_standby_is_not_overwritten_by_a_copy(trial, source):
    """It is streamed at once, and snapshots see it only later: here, after the connector has restarted."""
    cdcctl = trial.cdcctl
    set_standbys(source, "absent")
    with ThreadPoolExecutor(1) as pool:
        try:
            waiting = pool.submit(source.sql, "DELETE FROM keyed WHERE id = (SELECT min(id) FROM keyed)")
            rows = source.sql("SELECT count(*) FROM keyed")[0][0]
            eventually(lambda: source.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
            cdcctl.wait()
            assert cdcctl.rows("SELECT count(*) FROM keyed") == [[rows - 1]]
            cdcctl.run("pause")
            cdcctl.run("resume")
            cdcctl.run("table", "resync", "keyed")
            cdcctl.run("wait", "--table", "keyless")
            time.sleep(3)
        finally:
            set_standbys(source, "")
        waiting.result()
    trial.ends_exact(new_copies=[1, 0])


def lose_changes(trial, lose):
    """Writes while nothing reads, and then has the source forget them."""
    trial.cdcctl.run("pause")
    eventually(lambda: not trial.cdcctl.sql("SELECT FROM pg_replication_slots WHERE active"))
    trial.write()
    lose()
    trial.cdcctl.run("resume")


def test_after_a_dropped_slot_a_keyed_table_is_mended_and_a_keyless_one_copied_once_an_hour(trial, source):
    drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"
    lose_changes(trial, lambda: source.sql(drop))
    trial.ends_exact(new_copies=[0, 1])
    lose_changes(trial, lambda: source.sql(drop))
    stopped = trial.cdcctl.wait().stopped
    assert list(stopped) == ["public.keyless"]
    assert "less than an hour ago. Fix: `cdcctl table resync public.keyless`" in stopped["public.keyless"]
    trial.cdcctl.run("table", "resync", "keyless")
    trial.ends_exact(new_copies=[0, 2])


@pytest.mark.slow
def test_a_large_table_is_not_healed_unasked(trial, source):
    trial.cdcctl.run("up", CDCCTL_HEAL_MAX_GB="0.000001")
    trial.cdcctl.wait()
    source.sql(f"ALTER PUBLICATION {trial.cdcctl.pipeline.home.config.read().publication} DROP TABLE keyed, keyless")
    assert "CDCCTL_HEAL_MAX_GB" in trial.cdcctl.wait().stopped["public.keyless"]
    trial.cdcctl.run("up", CDCCTL_HEAL_MAX_GB="")
    trial.cdcctl.run("table", "resync", "keyless")
    trial.ends_exact(new_copies=[0, 1])


@pytest.mark.slow
def test_a_change_that_postgres_cannot_send_stops_its_table_only(trial, source):
    source.sql("CREATE TABLE huge (id int PRIMARY KEY, body bytea); ALTER TABLE huge OWNER TO reader")
    trial.cdcctl.wait()
    source.sql("INSERT INTO huge VALUES (1, convert_to(repeat('x', 600000000), 'UTF8'))")
    trial.write()
    assert list(trial.cdcctl.wait().stopped) == ["public.huge"]
    source.sql("DROP TABLE huge")
    trial.ends_exact(new_copies=[0, 1])
    trial.cdcctl.run("table", "purge", "huge", "--yes")


def test_an_invalidated_slot(trial, source):
    lose_changes(
        trial,
        lambda: source.psql(
            "ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf(); SELECT pg_sleep(0.5);"
            + "SELECT pg_logical_emit_message(true, 'x', 'y'); SELECT pg_switch_wal(); CHECKPOINT;" * 3
            + "ALTER SYSTEM RESET max_slot_wal_keep_size; SELECT pg_reload_conf()"
        ),
    )
    trial.ends_exact(new_copies=[0, 1])


def test_a_slot_that_someone_else_advanced(trial, source):
    advance = "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots"
    lose_changes(trial, lambda: source.sql(advance))
    trial.ends_exact(new_copies=[1, 1])


@pytest.mark.parametrize(
    ("harm", "mend", "new_copies"),
    [
        ("ALTER PUBLICATION {} DROP TABLE keyless", "ALTER PUBLICATION {} ADD TABLE keyless", [0, 1]),
        ("ALTER PUBLICATION {} SET (publish = 'update')", "SELECT 1", [0, 1]),
        ("DROP PUBLICATION {}", "SELECT 1", [0, 1]),
    ],
    ids=["out and in again", "fewer operations", "dropped"],
)
def test_an_altered_publication(trial, source, harm, mend, new_copies):
    script = f"{harm}; INSERT INTO keyless VALUES (-1); {mend}"
    source.sql(script.replace("{}", trial.cdcctl.pipeline.home.config.read().publication))
    trial.ends_exact(new_copies=new_copies)


def test_a_restored_source_leaves_the_old_tables_until_resync(trial, source):
    source.stop()
    backup = shutil.copytree(source.data, source.folder / "backup")
    source.start()
    trial.write()
    trial.cdcctl.wait()
    rows = trial.cdcctl.rows("SELECT count(*) FROM keyed")
    source.stop()
    shutil.rmtree(source.data)
    source.own(backup.rename(source.data))
    source.start()

    assert "restored" in trial.cdcctl.wait().stopped["public.keyed"]
    assert (
        trial.cdcctl.rows("SELECT count(*) FROM keyed")
        == rows
        != list(map(list, source.sql("SELECT count(*) FROM keyed")))
    )
    # As when a job is rebuilt on a trimmed topic.
    tables = [table_state.route.id for table_state in trial.cdcctl.pipeline.home.pipeline_state.read().find([])]
    mailbox.send(trial.cdcctl.pipeline.home, mailbox.Request(type="recopy", tables=tables))
    assert len(trial.cdcctl.wait().stopped) == 2
    assert "only copy" in trial.cdcctl.run("status", code=4).stdout
    trial.cdcctl.run("table", "resync", "keyed")
    assert list(trial.cdcctl.wait().stopped) == ["public.keyless"]
    trial.cdcctl.run("table", "resync", "keyless")
    trial.ends_exact(new_copies=[1, 1])
