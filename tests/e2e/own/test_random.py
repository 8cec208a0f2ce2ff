"""Random tables, values, writes and schema changes, from a seed. The copy must be equal at the end."""

import random
from contextlib import suppress

import psycopg
import pytest

from cdcctl.tables.patterns import literal
from tests.support.exactness import assert_exact
from tests.support.samples import SAMPLES

# With some values that force a column to be widened.
VALUES = SAMPLES | {
    "numeric(6, 2)": ["1.25", "-3", "NaN"],
    "int4[]": ["{}", "{1,NULL}", "{{1},{2}}"],
    "timestamp(3)": ["2024-01-01", "294276-12-31"],
}
COMMON = ["text", "numeric(6, 2)", "int4[]", "timestamp(3)", "int8"]
NAMES = ["a", "b", "c", "d", "e", "f"]


class RandomTable:
    def __init__(self, name, chance):
        self.name = name
        self.chance = chance
        self.columns = {}

    def some_type(self):
        return self.chance.choice(self.chance.choice([COMMON, list(VALUES)]))

    def value(self, type_):
        draw = self.chance.random()
        if type_ == "text" and draw < 0.4:
            return f"(SELECT string_agg(md5(n || '{draw}'), '') FROM generate_series(1, 200) n)"
        return "NULL" if draw > 0.85 else f"{literal(self.chance.choice(VALUES[type_]))}::{type_}"

    def create(self):
        self.columns = {name: self.some_type() for name in NAMES[:3]}
        columns = ", ".join(f"{name} {type_}" for name, type_ in self.columns.items())
        key, identity = self.chance.choice([("PRIMARY KEY", "DEFAULT"), ("PRIMARY KEY", "FULL"), ("NOT NULL", "FULL")])
        return (
            f"CREATE TABLE {self.name} (id int {key}, {columns}); ALTER TABLE {self.name} REPLICA IDENTITY {identity}"
        )

    def write(self):
        row, other = self.chance.randrange(12), self.chance.randrange(12)
        column, values = self.chance.choice(list(self.columns)), ", ".join(map(self.value, self.columns.values()))
        statements = {
            f"INSERT INTO {self.name} (id, {', '.join(self.columns)}) VALUES ({row}, {values})": 10,
            f"UPDATE {self.name} SET {column} = {self.value(self.columns[column])} WHERE id % 3 = {row % 3}": 5,
            f"UPDATE {self.name} SET id = {other} WHERE id = {row}": 3,
            f"DELETE FROM {self.name} WHERE ctid = (SELECT min(ctid) FROM {self.name} WHERE id = {row})": 3,
            f"TRUNCATE {self.name}": 0.1,
        }
        return self.chance.choices(list(statements), list(statements.values()))[0]

    def alter(self):
        column, unused = self.chance.choice(list(self.columns)), [name for name in NAMES if name not in self.columns]
        kind = self.chance.choice(["add", "add", "rename", "rename", "drop", "drop", "retype", "create"])
        if kind == "add" and unused:
            name = self.chance.choice(unused)
            self.columns[name] = type_ = self.some_type()
            return f"ALTER TABLE {self.name} ADD {name} {type_} DEFAULT {literal(self.chance.choice(VALUES[type_]))}"
        if kind == "rename" and unused:
            name = self.chance.choice(unused)
            self.columns[name] = self.columns.pop(column)
            return f"ALTER TABLE {self.name} RENAME {column} TO {name}"
        if kind == "drop" and len(self.columns) > 1:
            del self.columns[column]
            return f"ALTER TABLE {self.name} DROP {column}"
        if kind == "create":
            return f"DROP TABLE {self.name}; {self.create()}"
        self.columns[column] = "text"
        return (
            f"ALTER TABLE {self.name} ALTER {column} DROP DEFAULT, ALTER {column} TYPE text USING {column}::text || '!'"
        )


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 13))])
def test_random_history(own, source, schema, seed):
    chance = random.Random(seed)
    tables = [RandomTable(f"{schema}.t{number}", chance) for number in range(6)]
    with source.connect() as connection:
        for table in tables:
            connection.execute(table.create())
        for _ in range(8):
            own.wait()
            for table in chance.choices(tables, k=150):
                with suppress(psycopg.errors.UniqueViolation):
                    connection.execute(table.alter() if chance.random() < 0.04 else table.write())
    own.wait()
    assert_exact(own, schema)
    own.run("verify", f"{schema}.*")
