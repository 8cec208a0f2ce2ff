"""A merge: one transaction that moves the raw rows which a watermark covers into the typed tables, and deletes them.

No view's result changes by it, and doing it again changes nothing.
"""

import logging
from dataclasses import dataclass, field

from cdcctl.warehouses.snowflake import history, views
from cdcctl.warehouses.snowflake.account import Objects
from cdcctl.warehouses.snowflake.changes import GENERATION, KEY, OFFSET, SERIAL, Changes, listed, merged_rows
from cdcctl.warehouses.snowflake.generations import Generation
from cdcctl.warehouses.snowflake.landings import History, Landing, Watermark
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.sessions import Session, StatementFailed
from cdcctl.warehouses.snowflake.shared_views import WATERMARK

log = logging.getLogger(__name__)
ROW = {"serial": "BIGINT"}


def merged_raw_rows(landing: Landing, serial: int, names: Objects) -> str:
    """A FROM clause for the raw rows that a merge up to this serial leaves needless."""
    shown = landing.shown
    assert shown is not None
    if shown.is_result:
        return f"FROM {names.raw(shown.raw)} WHERE {OFFSET} < {serial}"
    is_old = f"{GENERATION} < {shown.number} OR ({GENERATION} = {shown.number} AND {SERIAL} <= {serial})"
    is_read = f"{OFFSET} < {landing.delivery.position} AND " * (shown.raw == landing.raw)
    return f"FROM {names.raw(shown.raw)} WHERE {is_read}COALESCE({is_old}, TRUE)"


@dataclass
class TableMerge:
    # As it was when the merge began. The keeper goes on with its own.
    landing: Landing
    serial: int
    # Whether its history is to be compared with its rows, and whether it ends here.
    catches_up: bool = False
    ends_history: bool = False
    deleted: int = 0

    @property
    def generation(self) -> Generation:
        assert self.landing.shown is not None
        return self.landing.shown

    def run(self, session: Session, names: Objects, micros: int) -> None:
        generation, past = self.generation, self.landing.history
        *older, newest = generation.tables
        target, columns = names.raw(newest.name), f"serial, {listed(generation.types)}"
        if past and past.following and self.serial > generation.merged:
            session.run(history.insert(past, names, history.unmerged_entries(past, generation, names, self.serial)))
        for table in older:
            session.run(f"INSERT INTO {target} ({columns}) {merged_rows(generation, names, [table])}")
            session.run(f"DELETE FROM {names.raw(table.name)}")
        generation = generation.model_copy(update={"tables": [newest]})
        if self.serial > generation.merged:
            self._merge_rows(session, target, generation, Changes(generation, names, self.serial))
        if past and self.catches_up:
            session.run(history.catch_up(past, generation, names, self.serial, micros))
        self.deleted = int(session.value(f"DELETE {merged_raw_rows(self.landing, self.serial, names)}"))

    def _merge_rows(self, session: Session, target: str, generation: Generation, changes: Changes) -> None:
        if generation.truncated_at > generation.merged and (truncate := session.value(changes.last_truncate())):
            session.run(f"DELETE FROM {target} WHERE serial < {int(truncate)}")
        same = changes.same_row("merged", "changed")
        if generation.key and generation.types[generation.key[0]].wire in ("int", "long"):
            # Snowflake skips partitions only by literals.
            key = f"c{generation.key[0]}"
            (bounds,) = session.rows(changes.query(f"SELECT MIN({key}) AS low, MAX({key}) AS high FROM net"))
            if bounds["low"] is None:
                return
            same += f" AND merged.{key} BETWEEN {int(bounds['low'])} AND {int(bounds['high'])}"
        columns = ["serial", *(f"c{number}" for number in generation.types)]
        session.run(
            f"MERGE INTO {target} AS merged USING (\n{changes.query('SELECT * FROM net')}\n) AS changed ON {same}\n"
            "WHEN MATCHED AND changed.gone THEN DELETE\n"
            f"WHEN MATCHED THEN UPDATE SET {', '.join(f'{name} = changed.{name}' for name in columns)}\n"
            f"WHEN NOT MATCHED AND NOT changed.gone THEN INSERT ({', '.join(columns)}) "
            f"VALUES ({', '.join(f'changed.{name}' for name in columns)})"
        )


@dataclass
class Merge:
    """`add` and `finish` change the state. `run` does not, so the keeper can go on meanwhile."""

    watermark: Watermark
    # The raw table of the watermarks.
    watermarks: str
    tables: dict[str, TableMerge] = field(default_factory=dict)
    # By topic: the histories whose ended versions go, up to which time, and those that had any.
    expiring: dict[str, History] = field(default_factory=dict)
    expire_before: int = 0
    expired: set[str] = field(default_factory=set)
    # The tables whose unmerged rows need the commits' times.
    need_times: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, owner: Owner, topic: str, *, catches_up: bool = False, ends_history: bool = False) -> None:
        """Makes the tables that the rows are to go to, which the views must read before they hold any."""
        landing = owner.state.topics[topic].model_copy(deep=True)
        shown = landing.shown
        assert shown is not None
        if not shown.tables or shown.tables[-1].types != shown.types:
            shown.tables.append(owner.make_typed(landing.view, ROW, shown.types))
        if catches_up:
            landing.history = landing.history or History()
        if (past := landing.history) and (past.following or catches_up):
            history.align(past, shown, self.watermark.micros)
            if not past.logs or past.logs[-1].types != history.log_types(past, shown):
                past.logs.append(owner.make_typed(landing.view, history.ENTRY, history.log_types(past, shown)))
        # Before the views, so that they never read a table that the state would let go.
        owner.state.topics[topic] = landing
        owner.save()
        views.adopt(owner, landing.model_copy(deep=True))
        self.tables[topic] = TableMerge(landing, self.watermark.serial(shown), catches_up, ends_history)

    def run(self, session: Session, names: Objects) -> None:
        """A table that fails is left out, and the others are merged without it."""
        while (failure := self._attempt(session, names)) is not None:
            session.run("ROLLBACK")
            topic, self.failures[failure[0]] = failure
            self.tables.pop(topic, None)
            self.expiring.pop(topic, None)
        session.run("COMMIT")

    def _attempt(self, session: Session, names: Objects) -> tuple[str, str] | None:
        session.run("BEGIN")
        watermarks, offset = names.raw(self.watermarks), self.watermark.offset
        # It changes nothing. Its lock keeps out a merge that a former keeper left running.
        session.run(f"UPDATE {watermarks} SET RECORD_METADATA = RECORD_METADATA WHERE {OFFSET} >= {offset}")
        self.expired = set()
        for topic in sorted({*self.tables, *self.expiring}):
            try:
                if topic in self.tables:
                    self.tables[topic].run(session, names, self.watermark.micros)
                deletes = (
                    history.expiry(self.expiring[topic], names, self.expire_before) if topic in self.expiring else ()
                )
                if sum(int(session.value(delete)) for delete in deletes):
                    self.expired.add(topic)
            except StatementFailed as error:
                return topic, error.message
        only_watermarks = f" AND {KEY} = '{WATERMARK}'" * self.keeps_times
        session.run(f"DELETE FROM {watermarks} WHERE {OFFSET} < {offset}{only_watermarks}")
        return None

    @property
    def keeps_times(self) -> bool:
        return any(topic not in self.tables or not self.watermark.is_live(topic) for topic in self.need_times)

    def finish(self, owner: Owner, topic: str) -> None:
        landing = owner.state.topics[topic].model_copy(deep=True)
        shown, past, merged = landing.shown, landing.history, self.tables.get(topic)
        if shown and merged and shown.id == merged.generation.id:
            if past:
                self._finish_history(past, shown, merged)
            shown.merged, shown.tables = merged.serial, shown.tables[-1:]
            shown.columns = [c for c in shown.columns if c.dropped_at is None or c.dropped_at > shown.merged]
        if past and topic in self.expiring:
            past.expired_before = self.expire_before
            if topic in self.expired:
                past.gaps = [(0, self.expire_before), *(gap for gap in past.gaps if gap[1] > self.expire_before)]
        views.adopt(owner, landing)

    def _finish_history(self, past: History, shown: Generation, merged: TableMerge) -> None:
        micros = self.watermark.micros
        if merged.catches_up or (past.following and merged.serial > shown.merged):
            past.added_at = micros
        if merged.catches_up:
            past.gaps.append((past.unobserved_after or 0, micros))
            past.following, past.unobserved_after = True, None if merged.serial >= shown.copied_at else micros
        if merged.ends_history:
            past.lose_track(self.watermark.tables[merged.landing.topic].micros or micros, following=False)
