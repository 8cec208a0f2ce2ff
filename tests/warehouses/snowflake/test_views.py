"""The views, their merges and their digests, on topics that the tests write, through the real driver."""

import json
import random
from collections import Counter

import pytest

from cdcctl.folder.jobs import Output, OutputColumn
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.snowflake import audits, positions
from cdcctl.warehouses.snowflake.generations import Generation
from tests.support.samples import SAMPLES


def random_step(topic, chance, keyed):
    columns = [column.name for column in topic.table_schema.copied]
    some_row = "ctid = (SELECT ctid FROM t ORDER BY t::text LIMIT 1 OFFSET %d)" % chance.randrange(3)  # noqa: UP031
    fresh, value = f"n{topic.end}", chance.choice(["NULL", "1", "2"])
    match chance.choices(["insert", "update", "delete", "truncate", "alter", "copy"], [12, 10, 5, 1, 3, 1])[0]:
        case "insert":
            (row,) = topic.texts(f"INSERT INTO t VALUES ({topic.end if keyed else 1}, {value}) RETURNING *")
            topic.change("c", after=row)
        case "update":
            for before in topic.texts(f"SELECT * FROM t WHERE {some_row}"):
                (after,) = topic.texts(f"UPDATE t SET {columns[-1]} = {value} WHERE {some_row} RETURNING *")
                topic.change("u", None if keyed else before, after)
        case "delete":
            for before in topic.texts(f"DELETE FROM t WHERE {some_row} RETURNING *"):
                topic.change("d", before[:1] + [None] * (len(before) - 1) if keyed else before)
                topic.append(None, None)
        case "truncate":
            topic.source.execute("TRUNCATE t")
            topic.change("t")
        case "alter":
            added = f"ADD {fresh} {chance.choice(['int', 'float8', 'text'])} DEFAULT {value}"
            dropped = [f"DROP {chance.choice(columns[1:])}"] * (len(columns) > 2)
            renamed = f"RENAME {chance.choice(columns)} TO {fresh}"
            topic.source.execute(f"ALTER TABLE t {chance.choice([added, renamed, *dropped])}")
            topic.mark("alter")
        case "copy":
            topic.copy()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "keyless"])
def test_a_view_follows_random_changes_and_a_merge_changes_nothing(keeper, topic, keyed, seed):
    chance = random.Random(seed)
    topic.source.execute(f"CREATE TABLE t (id int {'PRIMARY KEY' * keyed}, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    topic.copy()
    for _ in range(5):
        for _ in range(15):
            random_step(topic, chance, keyed)
        keeper.settle()
        assert topic.shown() == topic.expected()
        if chance.random() < 0.7:
            keeper.merge()
            assert topic.shown() == topic.expected()
            assert topic.raw_rows() == 0
    assert not keeper.set_aside


TWO_ROWS = Counter([(1, "a"), (2, "b")])


def visible(topic, *, audited_only=False):
    return positions.visible(topic.landing, topic.keeper.owner.state.published, None, audited_only=audited_only)


def test_the_old_rows_stay_until_a_new_copy_is_whole(keeper, two_rows):
    two_rows.mark("begin")
    two_rows.change("r", after=["3", "c"])
    keeper.settle()
    keeper.merge()
    assert two_rows.shown() == TWO_ROWS and visible(two_rows).staged
    two_rows.mark("end")
    keeper.settle()
    assert two_rows.shown() == Counter([(3, "c")]) and visible(two_rows).serial == two_rows.serial


def test_rows_that_the_keeper_has_not_read_are_not_shown_and_fail_no_query(keeper, two_rows):
    two_rows.alter("ADD day date")
    keeper.settle()
    two_rows.alter("RENAME word TO term")
    two_rows.change("u", after=["1", "z", "infinity"])
    two_rows.land()
    assert keeper.rows("SELECT id, word FROM t WHERE day IS NULL") == TWO_ROWS
    keeper.settle()
    assert two_rows.shown() == Counter([(1, "z", "infinity"), (2, "b", None)])


def test_repeated_and_spoilt_records_change_nothing(keeper, two_rows):
    two_rows.change("d", ["2", None])
    keeper.settle()
    keeper.merge()
    value, truncate = two_rows.encoded("t", None, None, two_rows.serial + 1)
    two_rows.append(value + b"trailing", truncate)
    two_rows.append(*two_rows.encoded("r", None, ["2", "b"], 3))
    two_rows.change("c", after=["3", "c"])
    two_rows.unlanded *= 2
    keeper.settle()
    assert keeper.set_aside == ["bytes trail its end"]
    assert two_rows.shown() == Counter([(1, "a"), (3, "c")])
    assert two_rows.landing.delivery.fault is None
    assert keeper.warehouse.traffic()["t"].operations == {"copy": 2, "delete": 1, "insert": 1}


def test_a_sound_record_that_the_sink_set_aside_is_a_fault(keeper, two_rows):
    two_rows.change("c", after=["3", "c"])
    two_rows.landing.set_aside.append(two_rows.end - 1)
    two_rows.unlanded.pop()
    two_rows.change("c", after=["4", "d"])
    keeper.settle()
    assert two_rows.landing.delivery.fault and two_rows.shown() == TWO_ROWS
    two_rows.copy()
    keeper.settle()
    assert two_rows.landing.delivery.fault is None


def test_rows_count_for_wait_only_once_none_is_found_rejected(keeper, two_rows, account):
    assert visible(two_rows, audited_only=True).serial < visible(two_rows).serial
    audits.audit(keeper.owner, audits.unaudited(keeper.owner))
    assert visible(two_rows, audited_only=True) == visible(two_rows) and not audits.unaudited(keeper.owner)

    two_rows.change("c", after=["3", "c"])
    raw = account.objects["OBJECT", f"CDC_PIPELINE.REALTIME_RAW.{two_rows.landing.raw}"]
    raw |= {"errors": 1, "has_policy": True}
    keeper.settle()
    with pytest.raises(Exception, match="cannot be counted") as failure:
        audits.audit(keeper.owner, audits.unaudited(keeper.owner))
    assert "READ UNREDACTED ERROR TABLE" in failure.value.fix
    raw["has_policy"] = False
    audits.audit(keeper.owner, audits.unaudited(keeper.owner))
    assert "rejected 1" in visible(two_rows).halt


def test_a_value_that_its_type_cannot_hold_widens_only_its_column(keeper, topic):
    topic.source.execute("CREATE TABLE t (id int PRIMARY KEY, day date, amount numeric(4, 2))")
    topic.copy()
    topic.change("c", after=["1", "2024-02-29", "1.50"])
    keeper.settle()
    keeper.merge()
    assert keeper.warehouse.query("SELECT day + 1, amount * 2 FROM T").numeric == [False, True]
    topic.change("c", after=["2", "infinity", None])
    topic.alter("ADD closes time DEFAULT '24:00'")
    for step in (keeper.settle, keeper.merge):
        step()
        assert visible(topic).widened == ["day", "closes"]
        assert topic.shown() == Counter([(1, "2024-02-29", "1.50", "24:00:00"), (2, "infinity", None, "24:00:00")])


def test_a_numeric_without_digits_is_a_number_while_its_values_fit(keeper, topic):
    topic.source.execute("CREATE TABLE t (n numeric(5, 2) PRIMARY KEY); INSERT INTO t VALUES (9.5), (100)")
    topic.copy()
    topic.alter("ALTER n TYPE numeric")
    for added, greatest in (("1", "100.00"), ("0.12345", "100.00000"), ("1e34", "9.5")):
        topic.change("c", after=topic.texts(f"INSERT INTO t VALUES ({added}) RETURNING *")[0])
        keeper.settle()
        assert keeper.rows("SELECT MAX(n) FROM t") == Counter([(greatest,)])
        keeper.merge()
    topic.change("d", topic.texts("DELETE FROM t WHERE n = 9.5 RETURNING *")[0])
    keeper.settle()
    assert visible(topic).widened == ["n"] and topic.differences() == []


def test_verify_spells_each_type_as_the_source_does(keeper, topic):
    floats = [repr(2.0**power * near) for power in (-126, -1, 0, 3, 49, 127) for near in (1, 1 - 2**-53, -1 - 2**-52)]
    typed = {"date": ["0001-01-01"], "time": ["10:00:00", "00:00:00.50"], "timestamp": ["2000-10-10 10:00"]}
    typed |= {"timestamptz": ["2024-03-31 02:30:00.25+02"], "float8[]": ["{0.1,NaN}"], "numeric(38, 38)": ["0.1"]}
    typed |= {"float4": floats, "float8": [*floats, "1.7976931348623157e308", "2.2250738585072014e-308"]}
    columns = [*SAMPLES.items(), *typed.items()]
    declared = ", ".join(f"v{at} {name}" for at, (name, _) in enumerate(columns))
    topic.source.execute(f"CREATE TABLE t (id int PRIMARY KEY, {declared})")
    for row in range(max(len(values) for _, values in columns) + 1):
        values = [values[row] if row < len(values) else None for _, values in columns]
        topic.source.execute(f"INSERT INTO t VALUES (%s{', %s' * len(values)})", [row, *values])
    topic.copy()
    for step in (keeper.settle, keeper.merge):
        step()
        assert topic.differences() == []

    last = f"v{len(columns) - 1}"
    topic.source.execute(f"UPDATE t SET {last} = 1.0000000000000002 WHERE {last} = 1")
    assert [difference.columns for difference in topic.differences()] == [[last]]


def test_a_jobs_view_keeps_each_keys_newest_row(keeper, topic):
    def write(*rows):
        for key, total in rows:
            value = total and json.dumps({"it's": key, "total": total, "localtime": "2024-01-02 03:04:05Z"})
            topic.append(value and value.encode(), {"json": value}, key=json.dumps({"it's": key}))
        keeper.turn(topic)
        topic.landing.written.landed = topic.end
        keeper.settle()

    kinds = {
        "it's": TEXT,
        "total": ColumnType(kind="decimal", precision=9, scale=2),
        "localtime": ColumnType(kind="timestamptz"),
    }
    columns = [OutputColumn(name=name, flink_type="", type=type_) for name, type_ in kinds.items()]
    topic.landing.output = Output(name="t", topic="t", columns=columns, key=["it's"])
    topic.landing.copying = Generation.of_output(topic.landing.raw, topic.landing.output)
    write(("a", 1), (None, 2.5), ("b", 3))
    assert keeper.merge() == {"T": 3}
    write(("a", 4), ("b", None), ("a", "many"))
    assert keeper.set_aside == ["a value is not of its column's type"]
    assert keeper.warehouse.query("SELECT * FROM T").columns == ["it's", "TOTAL", "localtime"]
    assert topic.shown() == Counter(
        [("a", "4.00", "2024-01-02 03:04:05+00:00"), (None, "2.50", "2024-01-02 03:04:05+00:00")]
    )


def test_keys_that_differ_only_in_case_stay_apart(keeper, topic):
    topic.source.execute("CREATE TABLE t (word text PRIMARY KEY)")
    topic.copy()
    for word in "aA":
        topic.change("c", after=[word])
        keeper.settle()
        keeper.merge()
    assert topic.shown() == Counter([("a",), ("A",)])
