"""The rows and changes that every contestant gets. They are the same in every run."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event

from cdcctl.demo.drills.steps import in_background
from tests.support.postgres import Server, server

COLUMNS = "id bigint PRIMARY KEY, customer int, status text, amount numeric(12, 2), note text, created timestamptz"
_ROWS = """
    SELECT n, n * 7919 % 100000, (ARRAY['new', 'paid', 'shipped'])[n % 3 + 1], n % 100000 / 100.0, md5(n::text),
           timestamptz '2026-01-01 00:00+00' + n * interval '1 second'
    FROM generate_series(({first})::bigint, {last}) AS n"""
_SPELT = "concat_ws('|', id, customer, status, amount, note, extract(epoch FROM created)::bigint)"
POSTGRES_CHECKSUM = f"SELECT count(*), sum(('x' || substr(md5({_SPELT}), 1, 8))::bit(32)::bigint) FROM {{}}"
DUCKDB_CHECKSUM = f"SELECT count(*), sum(('0x' || substr(md5({_SPELT}), 1, 8))::bigint) FROM {{}}"
_TRANSACTIONS_A_SECOND = 100
# 54 more columns, each with its type and its value.
_WIDE = [
    *(("text", f"substr(md5((id + {at})::text), 1, 8 + {at})") for at in range(22)),
    *(("int", f"(id * {at + 3} % 9973)::int") for at in range(20)),
    *(("timestamptz", f"created + {at} * interval '1 hour'") for at in range(8)),
    *(
        ("jsonb", f"jsonb_build_object('n', id + {at}, 'tags', ARRAY[status, note], 'paid', id % 2 = 0)")
        for at in range(4)
    ),
]


@contextmanager
def database() -> Iterator[Server]:
    with server(fsync="on", max_wal_size="16GB", max_slot_wal_keep_size="32GB", checkpoint_timeout="1h") as started:
        yield started


def create(source: Server, table: str, rows: int = 0, *, wide: bool = False) -> None:
    # Logged afterwards, as whole pages, so that no slot is still decoding the rows when their copy is timed.
    source.sql(f"CREATE UNLOGGED TABLE {table} ({COLUMNS}); INSERT INTO {table} {_ROWS.format(first=1, last=rows)}")
    if wide:
        added = ", ".join(f"ADD w{at} {type_}" for at, (type_, _) in enumerate(_WIDE))
        filled = ", ".join(f"ALTER w{at} TYPE {type_} USING {value}" for at, (type_, value) in enumerate(_WIDE))
        source.sql(f"ALTER TABLE {table} {added}; ALTER TABLE {table} {filled}")
    source.sql(f"ALTER TABLE {table} SET LOGGED")
    source.sql(f"VACUUM ANALYZE {table}")


def create_many(source: Server, tables: Sequence[str], rows: int) -> None:
    with source.connect() as connection:
        connection.execute("SET synchronous_commit = off")
        for table in tables:
            connection.execute(
                f"CREATE TABLE {table} ({COLUMNS}); INSERT INTO {table} {_ROWS.format(first=1, last=rows)}"
            )


def newest(source: Server, table: str) -> int:
    return int(source.sql(f"SELECT coalesce(max(id), 0) FROM {table}")[0][0])


def _transaction(table: str, top: str, tenths: int) -> list[str]:
    """Six inserts, three updates and a delete for each tenth. Updates fall all over the table; deletes, on new rows."""
    inserted = 6 * tenths
    # One row of each stretch of the table, and never one of those that are deleted.
    scattered = f"(k * ({top} + {inserted}) / {3 * tenths} + {top} * 7919::bigint % greatest(1, {top} / {3 * tenths}))"
    return [
        f"INSERT INTO {table} {_ROWS.format(first=f'{top} + 1', last=f'{top} + {inserted}')}",
        f"UPDATE {table} SET status = 'changed', amount = amount + 1 WHERE id = ANY (ARRAY("
        f"SELECT {scattered} / 2 * 2 + 2 FROM generate_series(0, {3 * tenths - 1}) AS k))",
        f"DELETE FROM {table} WHERE id = ANY (ARRAY(SELECT generate_series({top} + 1, {top} + {inserted}, 6)))",
    ]


def write_backlog(source: Server, table: str, changes: int) -> None:
    """In transactions of 100 rows."""
    counted = "; GET DIAGNOSTICS touched = ROW_COUNT; total := total + touched;"
    with source.connect() as connection:
        connection.execute("SET synchronous_commit = off; SET enable_seqscan = off; SET jit = off")
        connection.execute(f"""
            DO $$ DECLARE top bigint := {newest(source, table)}; total bigint := 0; touched bigint; BEGIN
                FOR step IN 1 .. {changes // 100} LOOP
                    {" ".join(text + counted for text in _transaction(table, "top", 10))}
                    top := top + 60;
                    COMMIT;
                END LOOP;
                ASSERT total = {changes}, 'the backlog has ' || total || ' changes';
            END $$""")
        connection.execute("SET synchronous_commit = on; SELECT pg_logical_emit_message(true, 'bench', '')")


def write_single_rows(source: Server, table: str, changes: int) -> None:
    """Inserts, each in a transaction of its own."""
    top = newest(source, table)
    with source.connect() as connection:
        connection.execute("SET synchronous_commit = off")
        connection.execute(f"""
            DO $$ BEGIN FOR step IN {top + 1} .. {top + changes} LOOP
                INSERT INTO {table} {_ROWS.format(first="step", last="step")}; COMMIT;
            END LOOP; END $$""")
        connection.execute("SET synchronous_commit = on; SELECT pg_logical_emit_message(true, 'bench', '')")


@contextmanager
def steady_load(source: Server, tables: Sequence[str]) -> Iterator[list[tuple[int, float]]]:
    """1,000 changes a second, to each table in turn. Yields the first table's commits: newest id, and when."""
    commits: list[tuple[int, float]] = []
    tops = {table: newest(source, table) for table in tables}

    def write(stop: Event) -> None:
        with source.connect() as connection:
            connection.execute("SET enable_seqscan = off; SET jit = off")
            started, done = time.monotonic(), 0
            while not stop.wait(max(0, started + done / _TRANSACTIONS_A_SECOND - time.monotonic())):
                table = tables[done % len(tables)]
                connection.execute("; ".join(_transaction(table, str(tops[table]), 1)))
                tops[table], done = tops[table] + 6, done + 1
                if table == tables[0]:
                    commits.append((tops[table], time.monotonic()))

    with in_background(write):
        yield commits
