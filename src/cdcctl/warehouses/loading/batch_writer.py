"""Applies batches of records to a warehouse. Rows and offsets commit together, so each record counts once."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl
from confluent_kafka import Message

from cdcctl.tables.schema import TableSchema
from cdcctl.topics.commits import CommitPosition, Limit, State
from cdcctl.topics.counting import Tally, tally
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.loading.faults import Blocked, Diverged, Locked, Outage, RolledBack
from cdcctl.warehouses.loading.holds import Holds
from cdcctl.warehouses.loading.layouts import FORMAT, Layout
from cdcctl.warehouses.loading.output_writer import OutputWriter
from cdcctl.warehouses.loading.standings import Standings
from cdcctl.warehouses.loading.store import Store, Update
from cdcctl.warehouses.loading.table import Target, result_route
from cdcctl.warehouses.loading.table_writer import SourceTableWriter, TopicWriter
from cdcctl.warehouses.sources import Sources

log = logging.getLogger(__name__)
_TABLE_FAULTS = (Diverged, Locked, Blocked)


class BatchWriter:
    """Whatever writes may raise RolledBack or Outage. Only `deliveries` may be read from another thread."""

    def __init__(
        self,
        store: Store,
        set_aside: Callable[[Sequence[tuple[Message, str]]], None] = lambda _unreadable: None,
        observe: Callable[[str, Tally], None] = lambda _topic, _changes: None,
    ) -> None:
        """`set_aside` is called before a commit, and `observe` after it, with a tally of its changes."""
        self.store = store
        self._send_dead_letters = set_aside
        self._observe = observe
        self._unreadable: list[tuple[Message, str]] = []
        self._applied: list[tuple[str, Tally]] = []
        self._writers: dict[str, TopicWriter] = {}
        self.times: Mapping[int, int] = {}
        self.holds = Holds()
        # Whether the store has begun a transaction; and whether that is between two commits of the source.
        self._is_open = self.is_amid = False
        # The topics whose writers may have changed since the last commit.
        self._touched: set[str] = set()
        # The jobs' results, and the tables whose layouts have changed since they were found to need no tending.
        self._untended: set[str] = set()
        # The topics of results whose jobs are gone.
        self._abandoned: set[str] = set()
        with store.explaining():
            stored = store.load()
        self.saved = {topic: (delivery, stored.layouts[topic]) for topic, delivery in stored.deliveries.items()}
        self.standings = Standings(stored.standings, stored.position)
        # As of the last commit. It is replaced whole.
        self.deliveries: dict[str, Delivery] = {}

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self.store.explaining():
            if not self._is_open:
                self.store.begin()
                self._is_open = True
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For what is no one table's."""
        try:
            with self._transaction():
                yield
        except (RolledBack, Outage, *_TABLE_FAULTS) as error:
            self.roll_back()
            raise Outage(str(error)) if isinstance(error, _TABLE_FAULTS) else error from None

    @contextmanager
    def _for_table(self, topic: str) -> Iterator[None]:
        """A table that fails is left as it was at the last commit, and holds up no other."""
        writer = self._writers.get(topic)
        self._touched |= {topic} if writer else set()
        try:
            with self._transaction():
                yield
        except (RolledBack, Outage):
            self.roll_back()
            raise
        except _TABLE_FAULTS as error:
            attempted = writer.delivery if writer else Delivery()
            self.roll_back()
            if not (isinstance(error, Diverged) and isinstance(writer, SourceTableWriter)):
                self.holds.add(topic, error, self.deliveries.get(topic))
            if writer and isinstance(error, Diverged):
                log.warning("%s: %s", topic, error)
                writer.fail(str(error), attempted)
            elif isinstance(writer, SourceTableWriter) and isinstance(error, Blocked):
                writer.lose_track()  # The transactions' times are not kept for as long as that may take.
            self._save_now(*([topic] if writer else []))
            raise RolledBack from error

    def follow(self, sources: Sources) -> None:
        self.flush()
        self._writers = {}
        for topic, source in sources.tables.items():
            self._writers[topic] = table = SourceTableWriter(self, topic, *self._saved(topic))
            table.follow_source(source)
        for output in sources.outputs:
            self._writers[output.topic] = result = OutputWriter(self, output.topic, *self._saved(output.topic))
            result.follow(output)
        for topic, writer in self._writers.items():
            if writer.delivery.topic_id != self._saved(topic)[0].topic_id:
                self.holds.drop(topic)
        results = ((topic, layout.output) for topic, (_, layout) in self.saved.items() if layout.output)
        self._abandoned = {topic for topic, job in results if job not in sources.jobs and topic not in self._writers}
        self.standings.follow(sources, {topic: self.store.name(each.route) for topic, each in sources.tables.items()})
        self._untended = set(self._writers)
        self._save_now(*self._writers)
        self.deliveries = {topic: self.saved[topic][0] for topic in self._writers.keys() | self._abandoned}

    def _saved(self, topic: str) -> tuple[Delivery, Layout]:
        return self.saved.get(topic) or (Delivery(), Layout())

    def tend(self) -> None:
        """Makes the changes that no record asks for, and a commit that has become due."""
        for topic in [topic for topic in self._abandoned if topic not in self.holds]:
            self.flush()
            with self._for_table(topic):
                self.store.table(Target(result_route(self.saved[topic][1].output or ""))).drop()
            with self.writing():
                self.save({topic: None})
            self._abandoned.remove(topic)
            self.deliveries = {other: each for other, each in self.deliveries.items() if other != topic}
        for topic, writer in [(topic, self._writers[topic]) for topic in self._untended & self._writers.keys()]:
            if writer.needs_tending:
                if topic not in self.holds:
                    with self._for_table(topic):
                        writer.tend()
            elif isinstance(writer, SourceTableWriter):
                self._untended.remove(topic)
        self._save_if_due()

    def migrate(self) -> None:
        """Brings each table that an earlier release made to the present format, in a transaction of its own."""
        for topic, writer in self._writers.items():
            if isinstance(writer, SourceTableWriter) and writer.layout.table_schema and writer.layout.format < FORMAT:
                with self._for_table(topic):
                    writer.migrate()
                self.flush()

    def apply(self, topic: str, messages: Sequence[Message], limit: Limit | None, times: Mapping[int, int]) -> int:
        """Returns how many it took. `times` are by LSN."""
        self.times = times
        with self._reading(topic):
            return self._writers[topic].read(messages, limit)

    def copy_under_way(self, topic: str) -> TableSchema | None:
        layout = self._writers[topic].layout
        return layout.table_schema if layout.copying and self.reached(topic).fault is None else None

    def apply_rows(self, topic: str, changes: pl.DataFrame, last_offset: int, limit: Limit) -> bool:
        writer = self._writers[topic]
        assert isinstance(writer, SourceTableWriter)
        with self._reading(topic):
            return writer.reader.read_copied(changes, last_offset, limit)

    @contextmanager
    def _reading(self, topic: str) -> Iterator[None]:
        was_open, before = self._is_open, self._writers[topic].delivery
        with self._for_table(topic):
            yield
        if self._writers[topic].delivery is not before:
            self.is_amid = True
        elif not was_open:
            self.roll_back()

    def reached(self, topic: str) -> Delivery:
        """With what is not committed yet."""
        return self._writers[topic].delivery

    def commit(self, position: CommitPosition, states: Mapping[str, State]) -> None:
        """The tables stand at a commit of the source. `states` are of those that may have moved."""
        for topic, state in states.items():
            writer = self._writers[topic]
            if position.micros and isinstance(writer, SourceTableWriter) and writer.needs_catching_up(state):
                with self._for_table(topic):
                    writer.catch_up(position.micros)
        with self.writing():
            self.standings.move(position, states)
        self.is_amid = False
        self._save_if_due()

    def passed(self, ends: Mapping[str, int]) -> None:
        """These topics have no record from the last one that was applied until these offsets."""
        for topic, end in ends.items():
            writer = self._writers[topic]
            writer.delivery = writer.delivery.but(position=max(end, writer.delivery.position))
        # Not worth a commit of its own.
        at_rest = {topic: self._writers[topic].delivery for topic in ends.keys() - self._touched}
        self.saved |= {topic: (delivery, self.saved[topic][1]) for topic, delivery in at_rest.items()}
        self.deliveries = self.deliveries | at_rest

    def expire_history(self, before_micros: int) -> None:
        for topic, writer in self._writers.items():
            if isinstance(writer, SourceTableWriter) and writer.layout.history and topic not in self.holds:
                self.flush()
                with self._for_table(topic):
                    writer.expire_history(before_micros)
        self.flush()

    def rewind(self, topic: str, why: str) -> None:
        """The topic has lost its place. It is read from its start, and a table waits for its next copy."""
        log.warning("%s: %s", topic, why)
        self.roll_back()
        writer = self._writers[topic]
        writer.fail(why, writer.delivery)
        writer.delivery = writer.delivery.but(position=0)
        self._save_now(topic)

    def restart_commits(self) -> None:
        """The topic of the commit records has lost the place to start from. It is read from its start."""
        self.roll_back()
        self.standings.restart()
        self._save_now()

    def set_aside(self, message: Message, why: str) -> None:
        self._unreadable.append((message, why))

    def committed_at(self, topic: str, changes: pl.DataFrame) -> None:
        self._applied.append((topic, tally(changes)))

    def roll_back(self) -> None:
        self.store.roll_back()
        self._is_open, self.is_amid, self._applied, self._unreadable = False, False, [], []
        for topic in self._touched & self.saved.keys():
            self._writers[topic].delivery, self._writers[topic].layout = self.saved[topic]
        self._untended, self._touched = self._untended | self._touched, set()
        self.standings.roll_back()

    def _save_if_due(self) -> None:
        if self._is_open and self.store.is_due(self.standings.position):
            self._save_now()

    def flush(self) -> None:
        if self._is_open:
            self._save_now()

    def _save_now(self, *topics: str) -> None:
        for topic in list(self._touched) if self._is_open else ():
            with self._for_table(topic):
                self.store.write_out(topic)
        self._touched.update(topics)
        with self.writing():
            self.save({})

    def save(self, unfollowed: Mapping[str, Layout | None]) -> None:
        """Commits. The places in the `unfollowed` topics are dropped, and of each only this layout is kept."""
        if self._unreadable:
            self._send_dead_letters(self._unreadable)
        now = {topic: (self._writers[topic].delivery, self._writers[topic].layout) for topic in self._touched}
        now |= {topic: (Delivery(), layout) for topic, layout in unfollowed.items() if layout}
        forgotten = [topic for topic, layout in unfollowed.items() if layout is None and topic in self.saved]
        deliveries = {topic: new for topic, (new, _) in now.items() if new is not self._saved(topic)[0]}
        layouts = {topic: new for topic, (_, new) in now.items() if new is not self._saved(topic)[1]}
        self.store.commit(Update(deliveries, layouts, forgotten, self.standings.unsaved, self.standings.position))
        self.standings.saved()
        self._is_open, self.is_amid, self._touched, self._unreadable = False, False, set(), []
        self.saved |= now
        self._untended.update(layouts)
        for topic in forgotten:
            del self.saved[topic]
        if moved := {topic: new for topic, (new, _) in now.items() if new is not self.deliveries.get(topic)}:
            self.deliveries = self.deliveries | moved
        while self._applied:
            self._observe(*self._applied.pop())
