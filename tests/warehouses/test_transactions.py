"""Two tables' topics and their commit records, fetched in any order, by a loader that is killed now and then."""

import random

import pytest

from cdcctl.tables.types import ColumnType
from cdcctl.topics.commits import CommitRecord, Standing
from cdcctl.warehouses.loading import backlog as backlog_module
from cdcctl.warehouses.loading.backlog import Backlog
from cdcctl.warehouses.loading.transactions import Transactions
from cdcctl.warehouses.sources import Sources, TableSource
from tests.support.topics import Topic, route_of, schema_of

NAMES, COMMITS = "ab", "cdc-commits"
COLUMNS = {"id": ColumnType(kind="int4"), "value": ColumnType(kind="int4")}


class Source:
    """Writes what the connector would, and remembers its rows after each commit."""

    def __init__(self, draw):
        self.draw, self.lsn = draw, 0
        self.topics = {name: Topic(route_of(name).topic) for name in NAMES}
        self.commits = Topic(COMMITS)
        self.rows = {name: {1: 0} for name in NAMES}
        self.generations = dict.fromkeys(NAMES, 0)
        self.copying, self.held, self.unmarked, self.marked = set(), {}, [], {}
        for name in NAMES:
            self.begin_copy(name)
        self.commit()
        for name in NAMES:
            self.end_copy(name)
        self.commit()

    def begin_copy(self, name):
        self.generations[name] += 1
        self.topics[name].begin(schema_of(COLUMNS, keyed=True, generation=self.generations[name], name=name))
        for key, value in self.rows[name].items():
            self.topics[name].change("r", after={"id": key, "value": value})
        self.copying.add(name)

    def end_copy(self, name):
        self.topics[name].mark("end")
        self.copying.remove(name)

    def change(self):
        name, key, lsn = self.draw.choice(NAMES), self.draw.randrange(4), self.lsn + 1
        rows, topic, kind = self.rows[name], self.topics[name], self.draw.random()
        if kind < 0.05:
            rows.clear()
            topic.change("t", lsn=lsn)
        elif kind < 0.3 and key in rows:
            topic.change("d", before={"id": key, "value": rows.pop(key)}, lsn=lsn)
            topic.add(None)
        else:
            op, rows[key] = "u" if key in rows else "c", self.draw.randrange(1000)
            topic.change(op, after={"id": key, "value": rows[key]}, lsn=lsn)

    def commit(self, *, marked=True):
        self.lsn += 1
        # The clock stands still or goes back, for all but every third commit. Readers add a microsecond each.
        self.unmarked.append((self.lsn, self.lsn if self.lsn % 3 == 1 else self.lsn - self.draw.randrange(1, 3)))
        self.held[self.lsn] = {name: dict(rows) for name, rows in self.rows.items()}
        if marked:
            now = {
                topic.name: Standing(state="copying", generation=self.generations[name])
                if name in self.copying
                else Standing(state="live", generation=self.generations[name], serial=topic.serial)
                for name, topic in self.topics.items()
            }
            complete = not self.marked or self.draw.random() < 0.2
            listed = {topic: standing for topic, standing in now.items() if complete or standing != self.marked[topic]}
            record = CommitRecord(transactions=self.unmarked, tables=listed, complete=complete)
            self.commits.add(record.model_dump_json().encode())
            self.unmarked, self.marked = [], now

    def run(self, transactions, *, copies):
        for _ in range(transactions):
            if copies and self.draw.random() < 0.15:
                name = self.draw.choice(NAMES)
                self.commit()
                self.end_copy(name) if name in self.copying else self.begin_copy(name)
            for _ in range(self.draw.randrange(6)):
                self.change()
            self.commit(marked=self.draw.random() < 0.7)
        for name in list(self.copying):
            self.end_copy(name)
        self.commit()


class Consumer:
    """Stands in for Kafka's: each fetch gives some records of any one topic."""

    def __init__(self, source, starts):
        self.draw, self.topics = source.draw, {topic.name: topic for topic in [*source.topics.values(), source.commits]}
        self.left = {name: topic.messages[starts[name] :] for name, topic in self.topics.items()}
        self.woken = 0

    def incremental_unassign(self, partitions):
        for partition in partitions:
            del self.left[partition.topic]

    def incremental_assign(self, partitions):
        for partition in partitions:
            assert partition.topic not in self.left
            self.left[partition.topic] = self.topics[partition.topic].messages[partition.offset :]
            self.woken += 1

    def pause(self, _partitions):
        raise AssertionError("These topics are too small for that.")

    resume = pause

    def poll(self, _timeout):
        self.chosen = self.draw.choice([left for left in self.left.values() if left] or [[]])
        return self.chosen.pop(0) if self.chosen else None

    def consume(self, _most, _timeout):
        return [self.chosen.pop(0) for _ in range(min(len(self.chosen), self.draw.choice([0, 0, 3, 9])))]


def load(source, warehouse, check, *, history):
    """Calls `check` after each step. Returns how often a topic was left out of the fetches, and taken in again."""
    tables, woken = {route_of(name).topic: TableSource(route_of(name), "id", history=history) for name in NAMES}, 0
    while True:
        writer = warehouse.restart(Sources(tables, commits_topic_id="id"))
        starts = {topic: delivery.position for topic, delivery in writer.deliveries.items()}
        starts[COMMITS] = writer.standings.saved_position.restart[0]
        backlog = Backlog(consumer := Consumer(source, starts), starts)
        transactions = Transactions(writer, backlog, COMMITS, tables, list)
        while source.draw.random() > 0.04:
            backlog.fetch(0)
            has_moved = transactions.step()
            check()
            if not has_moved and not any(consumer.left.values()):
                return woken + consumer.woken
        woken += consumer.woken


def micros(column):
    return f"(extract(epoch FROM {column}) * 1000000)::bigint"


def load_by_whole_commits(source, warehouse, *, history, may_be_newer=()):
    seen = set()

    def check():
        standing = warehouse.sql(f"SELECT table_name, state, {micros('committed_at')} FROM _cdc.tables")
        for name, state, moment in standing:
            if moment:
                commits = range(moment, (source.lsn if state in may_be_newer else moment) + 1)
                assert dict(warehouse.sql(f"SELECT * FROM public.{name}")) in [source.held[n][name] for n in commits]
        live = {moment for _, state, moment in standing if state == "live"}
        assert len(live) <= 1
        seen.update(live)

    woken = load(source, warehouse, check, history=history)
    assert max(seen) == source.lsn
    return woken


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
def test_among_many_tables_a_quiet_one_is_fetched_again_when_it_changes(warehouse, monkeypatch):
    monkeypatch.setattr(backlog_module, "_FEW_TOPICS", 0)
    monkeypatch.setattr(backlog_module, "_QUIET_SECONDS", 0)
    source = Source(random.Random(0))
    source.run(150, copies=True)
    # A copy that arrives when the next has already begun is shown, though it is never live.
    assert load_by_whole_commits(source, warehouse, history=False, may_be_newer=["copying"]) > 0


@pytest.mark.parametrize("seed", range(4))
def test_tables_stand_at_one_commit_and_history_has_each(seed, warehouse):
    source = Source(random.Random(seed))
    source.run(25, copies=seed > 0)
    load_by_whole_commits(source, warehouse, history=True)
    for name in NAMES:
        gaps = warehouse.sql(
            f"SELECT {micros('starts_after')}, {micros('ends_at')} FROM _cdc.history_gaps WHERE table_name = '{name}'"
        )
        assert len(gaps) <= source.generations[name]
        versions = warehouse.sql(
            f"SELECT id, value, {micros('_cdc_valid_from')}, {micros('_cdc_valid_to')} FROM _cdc_history_public.{name}"
        )
        for moment, rows in source.held.items():
            if not any((after or 0) < moment < until for after, until in gaps):
                valid = [(key, value) for key, value, since, until in versions if since <= moment < (until or 1 << 60)]
                assert sorted(valid) == sorted(rows[name].items())
