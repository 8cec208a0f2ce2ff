import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from cdcctl.errors import CdcctlError
from cdcctl.tables.purge import Purge
from cdcctl.warehouses.snowflake import purges


def as_of(keeper, micros, sql="SELECT * FROM t"):
    moment = datetime.fromtimestamp(micros // 10**6, UTC).isoformat()
    return Counter(map(tuple, keeper.warehouse.query(sql, moment).rows))


@pytest.fixture
def kept(two_rows, keeper):
    keeper.histories.add("t")
    keeper.settle()
    return two_rows


def random_change(topic, chance):
    """Postgres leaves `word` out unless it is set, and what the connector looks up instead is wrong."""
    key, other, n = chance.randrange(5), chance.randrange(5), chance.randrange(1000)
    is_free = f"NOT EXISTS (SELECT FROM t WHERE id = {other})"
    match chance.choices(["insert", "update", "set", "move", "delete", "truncate"], [6, 6, 2, 6, 2, 1])[0]:
        case "insert":
            for row in topic.texts(f"INSERT INTO t VALUES ({key}, 'w{n}', {n}) ON CONFLICT DO NOTHING RETURNING *"):
                topic.change("c", after=row)
        case "update":
            for row in topic.texts(f"UPDATE t SET n = {n} WHERE id = {key} RETURNING *"):
                topic.change("u", after=[row[0], row[1] and "newer", row[2]], unchanged=row[1] and "columns:2")
        case "set":
            for row in topic.texts(f"UPDATE t SET word = nullif('w{n % 3}', 'w0') WHERE id = {key} RETURNING *"):
                topic.change("u", after=row)
        case "move":
            for row in topic.texts(f"UPDATE t SET id = {other} WHERE id = {key} AND {is_free} RETURNING *"):
                unchanged = row[1] and "columns:2"
                topic.change("d", [str(key), None, None], unchanged=unchanged)
                topic.change("c", after=[row[0], row[1] and "newer", row[2]], unchanged=unchanged)
        case "delete":
            for row in topic.texts(f"DELETE FROM t WHERE id = {key} RETURNING id, NULL, NULL"):
                topic.change("d", row)
        case "truncate":
            topic.source.execute("TRUNCATE t")
            topic.change("t")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_it_has_each_committed_version_through_large_values_moves_and_merges(kept, keeper, seed):
    chance = random.Random(seed)
    kept.alter("ADD n int")
    states = {keeper.settle(): kept.expected()}
    for round_ in range(4):
        for _ in range(15):
            for _ in range(chance.randint(1, 4)):
                random_change(kept, chance)
            states[keeper.commit()] = kept.expected()
        keeper.settle()
        assert kept.shown() == kept.expected()
        if round_ % 2 == 0:
            keeper.merge()
            assert kept.shown() == kept.expected()
    micros = "DATE_PART(EPOCH_MICROSECOND, _cdc_valid_{})".format
    versions = keeper.rows(f"SELECT id, word, n, {micros('from')}, {micros('to')}, _cdc_deleted FROM _cdc.t_history")
    for moment, rows in states.items():
        assert Counter(v[:3] for v in versions if v[3] <= moment < (v[4] or 2**62)) == rows
    for key, *_, ended, is_deleted in versions:
        assert is_deleted == (ended is not None and key not in {row[0] for row in states[ended]})


def test_as_of_goes_through_migrations_and_a_new_copy(kept, keeper):
    first = keeper.settle()
    kept.alter("ADD price numeric(5, 2) DEFAULT 1.25")
    kept.change("u", after=kept.texts("UPDATE t SET word = 'A' WHERE id = 1 RETURNING *")[0])
    second = keeper.settle()
    kept.alter("DROP word")
    kept.change("u", after=["1", "1.25"])
    keeper.settle()
    keeper.merge()
    kept.source.execute("ALTER TABLE t ALTER price TYPE numeric(9, 1); DELETE FROM t WHERE id = 2")
    kept.copy()
    last = keeper.settle()
    assert as_of(keeper, first, "SELECT word, price FROM t") == Counter([("a", "1.25"), ("b", "1.25")])
    query = "WITH t AS (SELECT x.word FROM realtime.t AS x WHERE 't' <> '') SELECT t.* FROM t -- FROM t"
    assert as_of(keeper, second, query) == Counter([("A",), ("b",)])
    assert as_of(keeper, last) == Counter([(1, "1.30")])
    for moment, why in ((0, "begins at"), (last - 10**6, "was not observed"), (2**52, "reaches only until")):
        with pytest.raises(CdcctlError, match=why):
            as_of(keeper, moment)
    assert keeper.rows("SELECT table_name, starts_after IS NULL FROM _cdc.history_gaps").total() == 2

    versions = keeper.rows("SELECT COUNT(*) FROM _cdc.t_history")
    kept.copy()
    keeper.settle()
    assert keeper.rows("SELECT COUNT(*) FROM _cdc.t_history") == versions


def test_as_of_refuses_what_it_cannot_rewrite(two_rows, keeper):
    for sql, why in (
        ("SELECT * FROM t", "has no history"),
        ("SELECT * FROM IDENTIFIER('t')", "names its tables"),
        ("SELECT * FROM TABLE('t')", "names its tables"),
        ("SELECT (", "plain SELECT"),
    ):
        with pytest.raises(CdcctlError, match=why):
            as_of(keeper, 0, sql)


def test_a_repair_and_a_time_without_history_leave_gaps(kept, keeper):
    kept.change("r", after=kept.texts("UPDATE t SET word = 'mended' WHERE id = 1 RETURNING *")[0])
    assert as_of(keeper, keeper.settle()) == kept.expected()
    kept.change("d", kept.texts("DELETE FROM t WHERE id = 2 RETURNING *")[0])
    before = keeper.settle()
    for histories in (set(), {"t"}):
        keeper.histories = histories
        kept.change("c", after=kept.texts(f"INSERT INTO t VALUES ({keeper.lsn}) RETURNING *")[0])
        last = keeper.settle()
    assert as_of(keeper, before) == Counter([(1, "mended")]) and as_of(keeper, last) == kept.expected()
    assert len(kept.landing.history.gaps) == 3


def test_a_row_and_a_column_are_erased(kept, keeper, account):
    kept.alter("ADD card text")
    kept.change("u", after=["1", "forgettable", None])
    kept.change("u", after=["2", "stays", "secret"])
    keeper.settle()
    keeper.merge()
    kept.change("d", ["1", None, None])
    kept.change("u", after=["2", "later", "secret"])
    keeper.settle()
    assert account.tables_with("forgettable") and account.tables_with("secret")
    purges.purge(keeper.owner, keeper.owner.session, kept.landing, Purge(kept=["id", "word"], keys=[{"id": "01"}]))
    keeper.turn()
    assert not account.tables_with("forgettable") and not account.tables_with("secret")
    assert kept.shown() == Counter([(2, "later")])
    assert keeper.rows("SELECT word FROM _cdc.t_history") == Counter([("b",), ("stays",), ("later",)])


def test_versions_that_ended_long_ago_are_deleted(kept, keeper):
    first = keeper.settle()
    kept.change("u", after=["1", "second"])
    keeper.commit()
    keeper.access.settings = keeper.access.settings.model_copy(update={"history_days": 3 / 86400})
    keeper.restart()
    for _ in range(5):
        keeper.commit()
    kept.change("u", after=["1", "third"])
    keeper.settle()
    keeper.merge()
    assert keeper.rows("SELECT word FROM _cdc.t_history") == Counter([("b",), ("second",), ("third",)])
    with pytest.raises(CdcctlError, match="begins at"):
        as_of(keeper, first)
