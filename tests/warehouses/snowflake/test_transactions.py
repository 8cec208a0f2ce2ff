"""Whatever has landed, the live tables together are the source at one commit."""

import random
from collections import Counter

import pytest

from cdcctl.warehouses.snowflake import positions, watermarks
from cdcctl.warehouses.snowflake.placement import Placement
from tests.support.snowflake.refusals import Refused

TOTAL = """
    SELECT (SELECT SUM(n) FROM t) + (SELECT SUM(n) FROM u)
    FROM (SELECT COUNT(*) AS live FROM _cdc.tables WHERE state = 'live') AS tables WHERE live = 2"""
STATES = "SELECT table_name, state FROM _cdc.tables"


@pytest.fixture
def accounts(keeper):
    keeper.source.execute("""
        CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
        CREATE TABLE u (id int, n int); ALTER TABLE u REPLICA IDENTITY FULL; INSERT INTO u VALUES (1, 0)""")
    for name in "tu":
        keeper.topic(name).copy()
    keeper.settle()
    return keeper


def transfer(keeper, amount=7):
    for topic, sign in zip(keeper.topics.values(), "+-", strict=True):
        (before,) = topic.texts(f"TABLE {topic.name}")
        topic.change("u", before, *topic.texts(f"UPDATE {topic.name} SET n = n {sign} {amount} RETURNING *"))
    keeper.commit()


def test_no_read_is_torn_through_copies_merges_and_restarts(accounts):
    chance, reads = random.Random(0), Counter()

    def read(entry):
        if entry.startswith(("CREATE OR", "DROP", "MERGE", "DELETE")):
            total = TOTAL.replace("FROM t", "FROM REALTIME.t").replace("FROM u", "FROM REALTIME.u")
            reads.update(accounts.account.duckdb(f"USE CDC_PIPELINE._CDC; {total}"))

    accounts.account.intercept = read
    for step in range(30):
        transfer(accounts, step)
        if step % 10 == 3:
            accounts.topics["tu"[step % 20 == 3]].copy()
            accounts.commit()
        accounts.turn(*chance.sample(list(accounts.topics.values()), chance.randint(0, 2)), watermarks_land=step % 3)
        reads.update(accounts.rows(TOTAL))
        if step % 7 == 6:
            accounts.merge()
        if step % 8 == 7:
            accounts.restart()
    accounts.settle()
    assert reads.keys() == {(0,)} and reads.total() > 20
    assert all(topic.shown() == topic.expected() for topic in accounts.topics.values())


def test_a_table_that_gets_no_rows_is_waited_for_and_then_left_behind(accounts, monkeypatch):
    t, u = accounts.topics.values()
    transfer(accounts)
    accounts.turn(t)
    assert t.shown() == Counter([(1, 0)]) and accounts.rows(TOTAL)
    seen = positions.visible(t.landing, accounts.owner.state.published, None, audited_only=False)
    assert (seen.serial, seen.unshown) == (t.serial - 1, 1)

    monkeypatch.setattr(watermarks, "STALL_SECONDS", 0)
    accounts.turn(t)
    assert t.shown() == Counter([(1, 7)])
    ((behind,), (live,)) = accounts.rows("SELECT state FROM _cdc.tables ORDER BY committed_at")
    assert (behind, live) == ("behind", "live")
    accounts.turn(u)
    assert accounts.rows(TOTAL) == Counter([(0,)])


def test_a_merge_is_one_transaction_and_leaves_out_a_table_that_fails(accounts):
    def refuse(entry):
        if entry.startswith('MERGE INTO "CDC_PIPELINE"."REALTIME_RAW"."U_'):
            raise Refused("It is too long.")

    t, u = accounts.topics.values()
    transfer(accounts)
    accounts.settle()
    accounts.account.intercept = refuse
    with pytest.raises(AssertionError, match="U could not be merged"):
        accounts.merge()
    assert t.raw_rows() == 0 < u.raw_rows()
    accounts.account.intercept = lambda _: None
    accounts.merge()
    assert u.raw_rows() == 0 and u.shown() == u.expected()


def test_a_merge_whose_end_was_not_recorded_is_not_applied_twice(accounts):
    u = accounts.topics["u"]
    accounts.merge()
    u.alter("ADD more int DEFAULT 5")
    u.change("c", after=u.texts("INSERT INTO u VALUES (2, 0) RETURNING *")[0])
    accounts.settle()
    accounts.merges.run(accounts.sources, "cut short")
    accounts.merges._running[1].result()
    accounts.restart()
    assert u.raw_rows() == 0 and u.shown() == u.expected()
    accounts.merge()
    assert u.shown() == u.expected() and len(u.landing.shown.tables) == 1


def test_only_merges_wake_the_warehouse_and_none_while_idle(accounts):
    account, state = accounts.account, accounts.owner.state
    account.awake = False
    transfer(accounts)
    accounts.topics["t"].alter("ADD more int")
    accounts.topics["u"].copy()
    accounts.settle()
    assert not account.awake
    for is_woken in (True, False):
        state.merged_at -= 3601
        accounts.settle()
        assert account.awake == is_woken
        account.awake = False


def test_rows_scanned_by_a_query_stay_flat_when_past_changes_grow_tenfold(keeper, topic):
    def scanned_after(changes):
        for _ in range(changes):
            topic.change("u", after=[str(topic.serial % 100), str(topic.serial)])
        keeper.settle()
        unmerged = keeper.account.rows_scanned("FROM CDC_PIPELINE.REALTIME.T")
        keeper.merge()
        for _ in range(20):
            topic.change("u", after=["1", "1"])
        keeper.settle()
        return unmerged, keeper.account.rows_scanned("FROM CDC_PIPELINE.REALTIME.T")

    topic.source.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(0, 99)")
    topic.copy()
    (log, merged), (longer_log, merged_later) = scanned_after(1000), scanned_after(9000)
    print(f"Unmerged, a query scans {log} and then {longer_log} rows; merged, {merged} and then {merged_later}")
    assert merged == merged_later < 300 and longer_log > 5 * log


def test_a_record_from_before_a_merge_is_not_trusted(accounts):
    backup = accounts.access.landings.load()
    accounts.merge()
    made = accounts.owner.state.tables_made
    accounts.access.landings.save(backup)
    accounts.restart()
    Placement(accounts.access.home, None, accounts.owner).find_dropped()
    assert all(topic.landing.lost for topic in accounts.topics.values())
    assert accounts.owner.state.tables_made == made
