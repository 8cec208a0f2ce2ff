"""Makes DuckDB tables of Postgres's text, with the types that the DuckDB warehouse would give them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from cdcctl.errors import CdcctlError
from cdcctl.folder import files
from cdcctl.tables.patterns import quote
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.duckdb_sql import numerics, types
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.loading.layouts import FORMAT

_TEXTS = "_cdc_texts"


def stamp(database: str = "") -> str:
    return f"CREATE SCHEMA {database}_cdc; CREATE TABLE {database}_cdc.format AS SELECT {FORMAT} AS version"


def connect(path: Path | str, memory_mb: int) -> Connection:
    connection = duckdb.connect(path, config={"autoinstall_known_extensions": False, "memory_limit": f"{memory_mb}MB"})
    return connection.execute("SET GLOBAL TimeZone = 'UTC'")


@contextmanager
def new_file(path: Path, memory_mb: int) -> Iterator[Connection]:
    """The file takes its name once the block succeeds."""
    with files.replacing(path) as temporary:
        temporary.unlink()  # DuckDB opens no empty file.
        try:
            with connect(temporary, memory_mb) as connection:
                temporary.chmod(0o600)
                yield connection.execute(stamp())
        except duckdb.Error as error:
            raise CdcctlError(f"The export failed. {error}") from error


def _holding(connection: Connection, column: str, type_: ColumnType) -> ColumnType:
    """The type, if it holds all of the column's values; else text."""
    if type_.compared_as == "numeric":
        ((scale,),) = connection.execute(numerics.best_scale(f"SELECT {column} AS text FROM {_TEXTS}")).fetchall()
        return TEXT if scale is None else numerics.decimal(scale)
    check = types.fits(column, type_)
    return TEXT if check and connection.execute(f"FROM {_TEXTS} WHERE NOT ({check}) LIMIT 1").fetchall() else type_


def typed(connection: Connection, column_types: Sequence[ColumnType], parts: Iterable[pa.Table]) -> list[str]:
    """Stores the texts. Returns SQL for each column's value there, for `select`."""
    names = [f"c{place}" for place in range(len(column_types))]
    connection.execute(f"CREATE OR REPLACE TEMP TABLE {_TEXTS} ({', '.join(f'{name} VARCHAR' for name in names)})")
    for part in parts:
        connection.from_arrow(part).insert_into(_TEXTS)
    return [
        types.parse(types.unpadded(name, type_), _holding(connection, name, type_))
        for name, type_ in zip(names, column_types, strict=True)
    ]


def select(values: Sequence[str], names: Sequence[str]) -> str:
    return f"SELECT {', '.join(f'{v} AS {quote(name)}' for v, name in zip(values, names, strict=True))} FROM {_TEXTS}"
