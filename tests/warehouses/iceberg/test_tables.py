"""What is particular to Iceberg, read back by PyIceberg."""

import random
import shutil
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.manifest import DataFileContent

from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics.commits import CommitPosition
from cdcctl.warehouses.iceberg import catalogs, local_state
from cdcctl.warehouses.loading.faults import Outage, RolledBack
from cdcctl.warehouses.loading.table import Target
from cdcctl.warehouses.sources import Sources, TableSource
from tests.support.command import eventually
from tests.support.stores import InIceberg
from tests.support.topics import TOPIC, Topic, route_of, schema_of

INT = ColumnType(kind="int4")
COLUMNS = {"id": INT, "v": TEXT}


@pytest.fixture
def opened(tmp_path):
    places = []
    yield lambda folder=tmp_path / "first", **settings: places.append(InIceberg(folder, **settings)) or places[-1]
    for place in places:
        place.close()


def copied(rows, columns=COLUMNS, *, keyed=True, topic=None, generation=1):
    topic = topic or Topic()
    topic.begin(schema_of(columns, keyed=keyed, generation=generation))
    for row in rows:
        topic.change("r", after=dict(zip(columns, row, strict=True)))
    topic.mark("end")
    return topic


def altered(topic, columns):
    topic.table_schema = schema_of(columns, keyed=True)
    topic.mark("alter")


def table_of(place):
    return place.catalog.load_table("public.t")


def files_of(place):
    table = table_of(place)
    return [e.data_file for m in table.current_snapshot().manifests(table.io) for e in m.fetch_manifest_entry(table.io)]


def test_many_commits_leave_few_files_and_only_position_deletes(opened):
    place, draw, rows = opened(iceberg_snapshots=4), random.Random(1), dict.fromkeys(range(20_000), "")
    topic = copied(rows.items())
    place.load(topic.messages)
    for step in range(30):
        for key in draw.sample(range(21_000), 20):
            rows[key] = str(step)
            topic.change("u", after={"id": key, "v": str(step)})
        place.load(topic.messages, restart=step % 10 == 0)
        place.store.maintain()
    assert place.rows() == sorted(rows.items())
    assert {file.content for file in files_of(place)} == {DataFileContent.DATA, DataFileContent.POSITION_DELETES}
    assert len(files_of(place)) <= 8
    assert max(file.record_count for file in files_of(place)) == 20_000, "the large file was never written again"
    table = table_of(place)
    assert 4 <= len(table.snapshots()) <= 8
    assert all(table.scan(snapshot_id=snapshot.snapshot_id).to_arrow() for snapshot in table.snapshots())
    assert len(list(Path(table.location()).rglob("*.*"))) < 70


@pytest.mark.parametrize("keyed", [True, False])
def test_another_programs_rewrite_is_survived_even_amid_a_commit(opened, keyed):
    place, topic = opened(), copied([(1, "a"), (2, "b"), (3, "c")], keyed=keyed)
    place.load(topic.messages)
    for key, is_amid in ((1, False), (2, True)):
        topic.change("d", before={"id": key, "v": "abc"[key - 1]})
        if is_amid:
            place.writer.apply(TOPIC, topic.messages[-1:], None, {})
            place.store.write_out(TOPIC)
        table = table_of(place)
        table.overwrite(table.scan().to_arrow().sort_by([("id", "descending")]))
        if is_amid:
            with pytest.raises(RolledBack):
                place.writer.commit(CommitPosition(), {})
        assert place.load(topic.messages, restart=False).fault is None
    assert place.rows() == [(3, "c")]


@pytest.mark.parametrize("loss", ["the last commit", "the file"])
def test_a_commit_that_the_local_state_lacks_is_looked_up_and_not_repeated(opened, monkeypatch, loss):
    place, topic = opened(), copied([(1, "a")], keyed=False)
    place.load(topic.messages)
    topic.change("c", after={"id": 2, "v": "b"})
    with monkeypatch.context() as patched, pytest.raises(Outage):
        patched.setattr(local_state, "write", fail)
        place.load(topic.messages, restart=False)
    place.close()
    if loss == "the file":
        (place.folder / "loader.db").unlink()
    topic.change("d", before={"id": 1, "v": "a"})
    assert place.load(topic.messages).fault is None
    assert place.rows() == [(2, "b")]
    offsets = [snapshot.summary["cdcctl.next-offset"] for snapshot in table_of(place).snapshots()]
    assert offsets == ["3", "4", "5"]


def fail(*_):
    raise OSError("The connection was lost.")


def test_without_transactions_a_history_that_is_ahead_of_its_table_is_put_back(opened, monkeypatch):
    place, topic = opened(), copied([(1, "a")])
    sources = Sources({TOPIC: TableSource(route_of("t"), "id", history=True)})

    def load(micros):
        writer = place.restart(sources)
        writer.apply(TOPIC, topic.messages[writer.deliveries[TOPIC].position :], None, {0: micros})
        writer.commit(CommitPosition(micros=micros), {TOPIC: "live"})

    load(10)
    topic.change("u", after={"id": 1, "v": "b"})
    whole = catalogs._commit_in_sql
    with monkeypatch.context() as patched, pytest.raises(Outage):
        patched.setattr(
            catalogs, "_commit_in_sql", lambda c, changes: fail(whole(c, changes[:1])) if len(changes) > 1 else None
        )
        load(20)
    load(20)
    versions = "SELECT v, epoch_us(_cdc_valid_from), epoch_us(_cdc_valid_to) FROM _cdc_history_public.t ORDER BY 2"
    assert place.sql(versions) == [("a", 10, 20), ("b", 20, None)]


def test_changes_are_gathered_until_the_interval_or_a_wait(opened):
    place, topic = opened(iceberg_commit_seconds=3600), copied([(1, "a")])
    place.load(topic.messages)
    topic.change("u", after={"id": 1, "v": "b"})
    assert place.load(topic.messages, restart=False).position == 3
    assert place.rows() == [(1, "a")]
    place.is_awaited = True
    eventually(lambda: place.writer.tend() or place.rows() == [(1, "b")])


def test_columns_go_by_field_id_and_a_new_copy_is_one_snapshot(opened):
    place, narrow = opened(), ColumnType(kind="decimal", precision=4, scale=1)
    topic = copied([(1, "a", "1.5")], COLUMNS | {"n": narrow})
    place.load(topic.messages)
    ids, paths = table_of(place).schema().field_ids, [file.file_path for file in files_of(place)]
    changed = {"id": INT, "renamed": TEXT, "n": narrow.but(precision=30), "added": ColumnType(kind="date")}
    altered(topic, changed)
    place.load(topic.messages)
    assert ids < table_of(place).schema().field_ids and paths == [file.file_path for file in files_of(place)]
    assert place.sql("SELECT renamed, n::text, added FROM public.t") == [("a", "1.5", None)]

    before = table_of(place)
    copied([(2, "b", "2.5", "2020-01-01")], changed, topic=topic, generation=2)
    place.load(topic.messages[:-1])
    assert table_of(place).metadata_location == before.metadata_location
    place.load(topic.messages)
    assert table_of(place).current_snapshot().parent_snapshot_id == before.current_snapshot().snapshot_id
    assert table_of(place).schema() == before.schema()

    topic.change("c", after={"id": 3, "renamed": "c", "n": "0.0", "added": "infinity"})
    assert place.load(topic.messages).widened == ["added"]
    assert place.sql("SELECT added FROM public.t ORDER BY id") == [("2020-01-01",), ("infinity",)]


@pytest.mark.parametrize("transform", ["year", "month", "day", "hour"])
def test_each_row_is_in_the_partition_that_iceberg_computes(opened, transform):
    place = opened(iceberg_partitions=f"{transform}(t.at)")
    times = ["1969-12-31 23:59:59.5+00", "1970-01-01 00:00:00+00", "2027-03-04 05:06:07+00", None]
    topic = copied(enumerate(times), {"id": INT, "at": ColumnType(kind="timestamptz")})
    place.load(topic.messages)
    topic.change("u", after={"id": 1, "at": times[2]})
    place.load(topic.messages)
    table = table_of(place)
    compute = table.spec().fields[0].transform.transform(table.schema().find_type("at"))
    moments = table.scan().to_arrow()["at"].cast("int64").to_pylist()
    assert {file.partition[0] for file in files_of(place)} == set(map(compute, moments))
    assert sorted(table.scan("at >= '2027-03-04T05:00:00+00:00'").to_arrow()["id"].to_pylist()) == [1, 2]
    altered(topic, {"id": INT})
    place.load(topic.messages)
    assert place.rows() == [(0,), (1,), (2,), (3,)] and table_of(place).spec().is_unpartitioned()


def test_a_table_that_it_did_not_make_is_left_alone_until_it_is_gone(opened):
    place, topic = opened(), copied([(1, "a")])
    place.restart()
    place.catalog.create_namespace("public")
    theirs = place.catalog.create_table("public.t", pa.schema({"x": pa.int32()}))
    assert "did not make" in place.load(topic.messages).blocked
    assert table_of(place).metadata_location == theirs.metadata_location
    place.catalog.drop_table("public.t")
    for _ in range(2):
        place.load(topic.messages)
        assert place.rows() == [(1, "a")]
        place.catalog.drop_table("public.t")


def test_a_copy_of_the_folder_goes_on_with_files_of_its_own(opened, tmp_path):
    first, topic = opened(), copied([(1, "a"), (2, "b")])
    first.load(topic.messages)
    first.close()
    shutil.copytree(first.folder, tmp_path / "second")
    before = sorted(first.folder.rglob("*/*/*/*/*/*"))
    topic.change("d", before={"id": 1, "v": None})
    second = opened(tmp_path / "second")
    second.load(topic.messages)
    second.store.maintain()
    assert before and sorted(first.folder.rglob("*/*/*/*/*/*")) == before
    shutil.rmtree(first.folder)
    assert second.rows() == [(2, "b")]


def test_many_threads_read_one_file(opened):
    place, count = opened(), 600_000
    place.load(copied([]).messages)
    described = schema_of(COLUMNS, keyed=True)
    table = place.store.table(Target(described, described.copied, described.key))
    table.apply(pl.DataFrame({"c0": range(count), "gone": False}).with_columns(c1=pl.col("c0").hash().cast(pl.String)))
    connection = place.store._scanner.connection.execute("SET threads = 8")
    sums = {connection.execute(f"SELECT sum(id), sum(hash(v)) FROM {table.relation()}").fetchone() for _ in range(20)}
    assert [total for total, _ in sums] == [count * (count - 1) // 2]
