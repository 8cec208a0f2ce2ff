"""Seeded migrations of several steps in one transaction. Few names and types, so that they often meet."""

import random

import psycopg

from tests.support.exactness import differences

NAMES = ["a", "b", "c", "d", "e"]
LABELS = ["red", "green", "blue", "dark, grey"]
TYPES = ["int", "int", "text", "text", "varchar(20)", "numeric", "char(6)", "{t}_color", "{t}_color[]", "{t}_pair"]
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 1 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum"""


class Migrating:
    """One table, with types of its own. Each step is drawn for the table as it is; one that fails is passed over."""

    def __init__(self, connection, table, chance, *, unlisted):
        self._connection = connection
        self.table = table
        self._chance = chance
        self._unlisted = unlisted
        self._kind = chance.choice(["keyed", "keyed", "keyed", "full", "keyless", "partitioned"])
        self.statements = []

    def create(self):
        t, key = self.table, "NOT NULL" if self._kind == "keyless" else "PRIMARY KEY"
        columns = f"id int {key}, a int, b {self._type()}, c {self._chance.choice(['int', 'text'])}"
        self._run(f"CREATE TYPE {t}_color AS ENUM ('red'); CREATE TYPE {t}_pair AS (x int, y {t}_color)")
        if self._kind == "partitioned":
            self._run(f"CREATE TABLE {t} ({columns}) PARTITION BY RANGE (id)")
            self._run(f"CREATE TABLE {t}_low PARTITION OF {t} FOR VALUES FROM (0) TO (10)")
            self._run(f"CREATE TABLE {t}_high PARTITION OF {t} FOR VALUES FROM (10) TO (100)")
        else:
            self._run(f"CREATE TABLE {t} ({columns})")
        self._run(f"ALTER TABLE {t} REPLICA IDENTITY {self._identity}")
        for _ in range(6):
            self._insert()

    @property
    def _identity(self):
        return "FULL" if self._kind in ("full", "keyless") else "DEFAULT"

    def migrate(self):
        steps = {
            self._write: 10,
            self._add: 4,
            self._drop: 3,
            self._rename: 3,
            self._reuse_a_name: 3,
            self._swap_names_for_a_while: 1,
            self._retype: 1,
            self._relabel: 1,
            self._alter_pair: 0.5,
            self._without_key: 1,
            self._move_bounds: 2 * (self._kind == "partitioned"),
            self._pass_a_partition_through: 1 * (self._kind == "partitioned"),
            self._unlogged: 2 * self._unlisted,
            self._truncate: 0.5,
            self._harmless: 2,
        }
        self.statements = []
        # A label cannot be used in the transaction that adds it.
        if self._chance.random() < 0.25:
            self._try(lambda: self._run(f"ALTER TYPE {self.table}_color ADD VALUE '{self._chance.choice(LABELS)}'"))
        drawn = self._chance.choices(list(steps), list(steps.values()), k=self._chance.randint(2, 6))
        # Savepoints give catalog rows other transaction numbers than the stream shows, so try it without them too.
        if self._chance.random() < 0.5 or not self._try(lambda: [step() for step in drawn]):
            with self._connection.transaction():
                for step in drawn:
                    self._try(step)
        if self._chance.random() < 0.5:
            self._try(self._write)

    def _try(self, step):
        before = len(self.statements)
        try:
            with self._connection.transaction():
                step()
        except (psycopg.Error, IndexError):
            del self.statements[before:]
            return False
        return True

    def _run(self, statement):
        self.statements.append(statement)
        self._connection.execute(statement)

    def _alter(self, change):
        self._run(f"ALTER TABLE {self.table} {change}")

    def _columns(self):
        return dict(self._connection.execute(_COLUMNS, [self.table]))

    def _column(self):
        return self._chance.choice(list(self._columns()))

    def _unused_name(self):
        return self._chance.choice([name for name in NAMES if name not in self._columns()])

    def _type(self):
        return self._chance.choice(TYPES).format(t=self.table)

    def _labels(self):
        query = "SELECT enumlabel FROM pg_enum WHERE enumtypid = %s::regtype ORDER BY oid"
        return [label for (label,) in self._connection.execute(query, [f"{self.table}_color"])]

    def _value(self, type_):
        number, label = self._chance.randrange(1000), self._chance.choice(self._labels())
        if type_.endswith("_pair"):
            return f"""jsonb_populate_record(NULL::{type_}, '{{"x": {number}, "y": "{label}", "z": 1}}')"""
        if "_color" in type_:
            return f"ARRAY['{label}']::{type_}" if type_.endswith("[]") else f"'{label}'"
        if type_ == "text" and number < 200:
            return f"(SELECT string_agg(md5(n || '{number}'), '') FROM generate_series(1, 200) n)"
        return f"'{number}.{number % 7}0'" if type_ == "numeric" else f"'{number}'"

    def _insert(self, row=None):
        columns, row = self._columns(), self._chance.randrange(20) if row is None else row
        names, values = ", ".join(["id", *columns]), ", ".join([str(row), *map(self._value, columns.values())])
        self._run(f"INSERT INTO {self.table} ({names}) VALUES ({values}) ON CONFLICT DO NOTHING")

    def _update(self, column):
        value = self._value(self._columns()[column])
        self._run(f"UPDATE {self.table} SET {column} = {value} WHERE id % 2 = {self._chance.randrange(2)}")

    def _write(self):
        kind, row = self._chance.choice(["insert", "insert", "update", "update", "delete"]), self._chance.randrange(20)
        if kind == "insert":
            self._insert()
        elif kind == "update":
            self._update(self._column())
        else:
            self._run(f"DELETE FROM {self.table} WHERE id % 7 = {row % 7}")

    def _add(self):
        type_ = self._type()
        default = " DEFAULT '7'" if "_" not in type_ and self._chance.random() < 0.5 else ""
        self._alter(f"ADD {self._unused_name()} {type_}{default}")

    def _drop(self):
        self._alter(f"DROP {self._chance.choice(list(self._columns())[1:])}")

    def _rename(self):
        self._alter(f"RENAME {self._column()} TO {self._unused_name()}")

    def _reuse_a_name(self):
        """For a time, the stream shows one column under the name and type of another."""
        (name, type_), other = list(self._columns().items())[-1], self._unused_name()
        if self._chance.random() < 0.5:
            self._alter(f"DROP {name}, ADD {name} {type_}")
            self._update(name)
            self._alter(f"RENAME {name} TO {other}")
        else:
            self._alter(f"RENAME {name} TO {other}")
            self._update(other)
            self._alter(f"DROP {other}, ADD {other} {type_}")

    def _swap_names_for_a_while(self):
        first, second = self._column(), self._column()
        for _ in range(2):
            for old, new in ((first, "spare"), (second, first), ("spare", second)):
                self._alter(f"RENAME {old} TO {new}")
            self._update(first)

    def _retype(self):
        column = self._column()
        using = self._chance.choice([f"{column}::text", f"left({column}::text, 5) || '!'"])
        self._alter(f"ALTER {column} DROP DEFAULT, ALTER {column} TYPE text USING {using}")

    def _relabel(self):
        """Renames the newest label, swaps it with another, or renames it for a while."""
        labels = self._labels()
        last, other = labels[-1], self._chance.choice(LABELS)
        swapped = [(last, "spare"), (other, last), ("spare", other)]
        renames = swapped if other in labels else [(last, other), (other, last)][: self._chance.randint(1, 2)]
        for old, new in renames:
            self._write()
            self._run(f"ALTER TYPE {self.table}_color RENAME VALUE '{old}' TO '{new}'")

    def _alter_pair(self):
        self._write()
        self._run(f"ALTER TYPE {self.table}_pair DROP ATTRIBUTE IF EXISTS z, ADD ATTRIBUTE z int")
        self._write()
        if self._chance.random() < 0.5:
            self._run(f"ALTER TYPE {self.table}_pair DROP ATTRIBUTE z")

    def _without_key(self):
        t = self.table
        self._alter(f"REPLICA IDENTITY FULL, DROP CONSTRAINT {t.partition('.')[2]}_pkey")
        self._insert(row=self._connection.execute(f"SELECT coalesce(min(id), 0) FROM {t}").fetchone()[0])
        self._run(f"DELETE FROM {t} WHERE ctid IN (SELECT min(ctid) FROM {t} GROUP BY id HAVING count(*) > 1)")
        self._alter(f"ADD PRIMARY KEY (id), REPLICA IDENTITY {self._identity}")

    def _move_bounds(self):
        t, bound = self.table, self._chance.randrange(1, 20)
        for part in ("low", "high"):
            self._alter(f"DETACH PARTITION {t}_{part}")
        for part, other, misplaced in (("low", "high", f"id >= {bound}"), ("high", "low", f"id < {bound}")):
            self._run(f"INSERT INTO {t}_{other} SELECT * FROM {t}_{part} WHERE {misplaced}")
            self._run(f"DELETE FROM {t}_{part} WHERE {misplaced}")
        self._alter(f"ATTACH PARTITION {t}_low FOR VALUES FROM (0) TO ({bound})")
        self._alter(f"ATTACH PARTITION {t}_high FOR VALUES FROM ({bound}) TO (100)")

    def _pass_a_partition_through(self):
        t = self.table
        self._run(f"CREATE TABLE {t}_brief PARTITION OF {t} FOR VALUES FROM (100) TO (200)")
        self._insert(row=150)
        self._run(f"DROP TABLE {t}_brief")

    def _unlogged(self):
        relation = f"{self.table}_low" if self._kind == "partitioned" else self.table
        self._run(f"ALTER TABLE {relation} SET UNLOGGED")
        self._write()
        self._run(f"ALTER TABLE {relation} SET LOGGED")

    def _truncate(self):
        self._run(f"TRUNCATE {self.table}")
        self._insert()

    def _harmless(self):
        t, column = self.table, self._column()
        statements = [f"ANALYZE {t}", f"GRANT SELECT ({column}) ON {t} TO PUBLIC", f"COMMENT ON TABLE {t} IS 'x'"]
        self._run(self._chance.choice([*statements, f"ALTER TABLE {t} ALTER {column} DROP NOT NULL"]))


def assert_random_migrations_are_exact(cdcctl, source, schema, *, seed, tables, rounds, unlisted=False):
    """Each table is checked after each migration, so that a copy which one causes cannot hide another's fault."""
    chance, streamed = random.Random(seed), 0
    with source() as connection:
        drawn = [Migrating(connection, f"{schema}.t{n}", chance, unlisted=unlisted) for n in range(tables)]
        for table in drawn:
            table.create()
        for _ in range(rounds):
            cdcctl.wait()
            copies = {table: cdcctl.table(*table.table.split(".")).copies for table in drawn}
            for table in drawn:
                table.migrate()
            stopped = cdcctl.wait().stopped
            for table in drawn:
                name, told = table.table.split("."), ";\n".join(table.statements)
                assert table.table not in stopped, f"{stopped[table.table]} After:\n{told}"
                for kind in cdcctl.pipeline.home.settings.warehouse:
                    lacking, extra = differences(cdcctl, connection, *name, kind)
                    assert not lacking and not extra, f"{kind} lacks {lacking!s:.400}, has {extra!s:.400}:\n{told}"
                streamed += cdcctl.table(*name).copies == copies[table]
    print(f"{tables * rounds} migrations, of which {streamed} cost no copy")
    assert streamed > tables * rounds / 5
