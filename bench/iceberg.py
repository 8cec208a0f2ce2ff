"""Iceberg: PyIceberg's `upsert`, and how the costs of the loader's writer grow. None of these needs Kafka."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from pyiceberg.catalog import load_catalog

from bench.works import Samples, Size
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics.commits import CommitPosition
from cdcctl.warehouses.iceberg.catalogs import own_properties
from cdcctl.warehouses.loading.store import Update
from cdcctl.warehouses.loading.table import Target
from tests.support.stores import InIceberg
from tests.support.topics import schema_of

_SCHEMA = schema_of(
    {
        "id": ColumnType(kind="int8"),
        "customer": ColumnType(kind="int4"),
        "status": TEXT,
        "amount": ColumnType(kind="decimal", precision=12, scale=2),
        "note": TEXT,
        "created": ColumnType(kind="timestamptz"),
    },
    keyed=True,
)
_BATCH, _SCATTERED, _COMMITS, _IN_A_COMMIT = 100_000, 10_000, 1000, 100


def _rows(ids: range | list[int], status: str) -> pl.DataFrame:
    """As a topic has them."""
    n = pl.col("c0")
    return pl.DataFrame({"c0": ids}).with_columns(
        c1=(n * 7919 % 100_000).cast(pl.Int32),
        c2=pl.lit(status),
        c3=pl.format("{}.50", n % 1000),
        c4=pl.format("{}{}", n.hash(1), n.hash(2)),
        c5=pl.from_epoch(n + 1_767_225_600).dt.to_string("%Y-%m-%d %H:%M:%S+00"),
        gone=False,
    )


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class _Table:
    def __init__(self, place: InIceberg, rows: int) -> None:
        self._place, self._rows, self._store, self._draw = place, rows, place.open(), random.Random(1)
        self._store.load()
        staged = self._store.table(Target(_SCHEMA, _SCHEMA.copied, _SCHEMA.key, staged=True))
        staged.create()
        for start in range(0, rows, _BATCH):
            staged.apply(_rows(range(start, min(rows, start + _BATCH)), "new"))
        staged.show()
        self._commit()

    def _commit(self) -> None:
        self._store.commit(Update({}, {}, [], {}, CommitPosition()))
        self._store.maintain()

    def update(self, count: int) -> float:
        """Rows from all over the table. Returns the seconds until that is committed."""
        rows = _rows(self._draw.sample(range(self._rows), count), "changed")
        table = self._store.table(Target(_SCHEMA, _SCHEMA.copied, _SCHEMA.key))
        return _seconds(lambda: (table.apply(rows), self._commit()))

    def scan(self) -> float:
        table = self._place.catalog.load_table("public.t")
        assert len(table.scan().to_arrow()) == self._rows
        return statistics.median(_seconds(table.scan().to_arrow) for _ in range(5))

    def index_bytes(self) -> int:
        return (self._place.folder / "loader.db").stat().st_size

    def files(self) -> int:
        summary = self._place.catalog.load_table("public.t").current_snapshot().summary
        return int(summary["total-data-files"]) + int(summary["total-delete-files"])


@contextmanager
def _table(rows: int) -> Iterator[_Table]:
    with tempfile.TemporaryDirectory(prefix="cdcctl-bench-") as folder:
        yield _Table(InIceberg(Path(folder)), rows)


def scattered_updates(size: Size, runs: int) -> Samples:
    for name, rows in (("iceberg updates s", size.changes), ("10x iceberg updates s", 10 * size.changes)):
        with _table(rows) as table:
            yield from ((name, table.update(_SCATTERED)) for _ in range(runs))
            yield name.replace("updates s", "index bytes a row"), table.index_bytes() / rows


def scans(size: Size) -> Samples:
    with _table(size.changes) as table:
        yield "iceberg fresh scan s", table.scan()
        table.update(1)
        yield "iceberg scan with one deleted row s", table.scan()
        yield "iceberg commit s", statistics.mean(table.update(_IN_A_COMMIT) for _ in range(_COMMITS))
        yield "iceberg aged scan s", table.scan()
        yield "iceberg aged files", table.files()


def upsert(size: Size) -> Samples:
    """One batch, into a table as large as a drain's is halfway. It cannot delete, so a third are updates."""
    rows = size.changes // 4
    with tempfile.TemporaryDirectory(prefix="cdcctl-bench-") as folder:
        (Path(folder) / "iceberg").mkdir()
        catalog = load_catalog(**own_properties(Path(folder)))
        catalog.create_namespace("public")
        first = _rows(range(rows), "new").drop("gone").to_arrow()
        table = catalog.create_table("public.t", first.schema)
        table.append(first)
        ids = [*random.Random(1).sample(range(rows), _SCATTERED // 3), *range(rows, rows + 2 * _SCATTERED // 3)]
        changes = _rows(ids, "changed").drop("gone").to_arrow()
        yield "drain PyIceberg's upsert", len(ids) / _seconds(lambda: table.upsert(changes, join_cols=["c0"]))
