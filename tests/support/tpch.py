"""TPC-H at a small scale: tpchgen's data, and the queries as Trino's generator ships them. Both come at test time."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings

KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
# These select names, where their tables' keys are numbers.
_NAMED_KEYS = {2: "p_partkey, s_name", 20: "s_name"}


def load(connection, folder):
    program = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([program, "parquet", "--scale-factor", "0.01", "--output-dir", folder], check=True)
    for table, key in KEYS.items():
        rows = duckdb.read_parquet(str(folder / f"{table}.parquet"))
        rows.write_csv(str(folder / "rows.csv"), header=False)
        columns = ", ".join(f"{name} {type_}" for name, type_ in zip(rows.columns, rows.types, strict=True))
        connection.execute(f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({key}))")
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            copy.write((folder / "rows.csv").read_bytes())
    connection.execute("CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON orders (o_custkey); ANALYZE")


def queries(connection):
    """By their jobs' names. The view that one of them needs is made in the source."""
    packages, found = Packages(Settings()), {}

    def fill(folder):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(
                packages.from_maven("io.trino.tpch:tpch:1.2", Path(scratch), lambda _: None), folder, "zip"
            )

    folder = build_once(packages.cache / "tests" / "tpch", fill) / "io/trino/tpch/queries"
    for number in range(1, 23):
        *views, query = (folder / f"q{number}.sql").read_text().split("\n", 1)[1].strip().rstrip(";").split(";")
        for view in views:
            connection.execute(view)
        found[f"q{number}"] = f"-- key: {_NAMED_KEYS[number]}\n{query}" if number in _NAMED_KEYS else query
    return found
