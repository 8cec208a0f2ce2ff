"""For `snowflake check`: a small pipeline's life on scratch objects, with the statements that the keeper uses."""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cdcctl.errors import Unhealthy
from cdcctl.folder.jobs import Output, OutputColumn
from cdcctl.tables.patterns import quote
from cdcctl.tables.purge import Purge
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.digests import Digest
from cdcctl.warehouses.snowflake import attachments, audits, purges, shared_views, types, views, watermarks
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.attachments import Definition
from cdcctl.warehouses.snowflake.generations import Generation, RawColumn
from cdcctl.warehouses.snowflake.ingest import Ingest
from cdcctl.warehouses.snowflake.landings import Landing, Landings, Standing, Watermark
from cdcctl.warehouses.snowflake.merges import Merge
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.types import Digits

_LANDING_SECONDS = 90
# By field: its type, its value in a raw row, and that as `verify` spells it.
_SAMPLES: dict[str, tuple[ColumnType, object, str]] = {
    "big": (TEXT, "it's \\ é", "it's \\ é"),
    "yes": (ColumnType(kind="bool"), True, "t"),
    "ratio": (ColumnType(kind="float8"), 0.1, "4591870180066957722"),
    "tiny": (ColumnType(kind="float8"), 1.2345678901234568e-05, "4533405228038781114"),
    "bytes": (ColumnType(kind="bytea"), "AP8=", "\\x00ff"),
    "price": (ColumnType(kind="decimal", precision=6, scale=2), "1.50", "1.5"),
    "total": (ColumnType(kind="text", compared_as="numeric"), "-12.125", "-12.125"),
    "born": (ColumnType(kind="date"), "2024-02-03", "2024-02-03"),
    "opens": (ColumnType(kind="time"), "04:05:06", "04:05:06"),
    "seen": (ColumnType(kind="timestamp"), "2024-02-03 04:05:06.5", "2024-02-03 04:05:06.5"),
    "sent": (ColumnType(kind="timestamptz"), "2024-02-03 04:05:06.123456+00", "2024-02-03 04:05:06.123456+00"),
}
_ROW = {name: value for name, (_, value, _) in _SAMPLES.items()}
_ID, _NUMBER = ColumnType(kind="int8"), ColumnType(kind="int4")
# Each change: its operation, its key, and whether it left `big` alone. The copy ends after the first two.
_KEYED = [("r", 1, False), ("r", 2, False), ("t", 0, False), ("c", 3, False), ("d", 3, True), ("c", 4, True)]
_KEYLESS = [("r", 1, False), ("r", 1, False), ("d", 1, False), ("c", 2, False), ("c", 2, False), ("c", 2, False)]
_COPIED, _LAST = 2, len(_KEYED)


def _column(number: int, name: str, type_: ColumnType) -> RawColumn:
    digits = Digits(whole=2, needed=3, written=3)
    return RawColumn(
        number=number, source_name=name, name=name.upper(), source_type=type_, fields=[(0, name)], digits=digits
    )


def _changes(changes: list[tuple[str, int, bool]], row: dict[str, object]) -> list[dict[str, Any]]:
    rows = []
    for serial, (op, key, is_partial) in enumerate(changes, 1):
        image = {"id": key} | row | ({"big": None} if is_partial else {})
        source = {"generation": 1, "serial": serial, "lsn": serial, "ts_ms": 0}
        metadata = {"offset": serial} | ({"headers": {"cdcctl.unchanged": "columns:2"}} if is_partial else {})
        content = {"op": op, "source": source, "before" if op == "d" else "after": image}
        rows.append({"RECORD_METADATA": metadata, "RECORD_CONTENT": content})
    return rows


def _texts(records: list[tuple[bytes | None, bytes | None]]) -> list[dict[str, Any]]:
    return [
        {"RECORD_METADATA": {"offset": at, "key": (key or b"").decode()}, "RECORD_CONTENT": {"json": value.decode()}}
        for at, (key, value) in enumerate(records)
        if value
    ]


class Trial:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._names = replace(access.objects, mark=f"CHECK{secrets.token_hex(3).upper()}", is_scratch=True)
        self._state = Landings()
        self._owner = Owner(access, self._names, self._state, lambda _: None)
        self._watermarks: list[Watermark] = []

    @property
    def steps(self) -> dict[str, Callable[[], str]]:
        """Each needs those before it."""
        return {
            "ingestion": self._ingest,
            "views": self._show,
            "merges and history": self._merge,
            "purges": self._purge,
        }

    def _landing(self, topic: str) -> Landing:
        view = self._names.raw_name("_CDC", topic)
        landing = Landing(topic=topic, view=view, raw=self._owner.name_table(view), delivery=Delivery(topic_id=topic))
        landing.delivery = landing.delivery.but(position=_LAST + 1)
        self._owner.make_raw(landing.raw)
        return landing

    def _ingest(self) -> str:
        state, ingest = self._state, Ingest(self._access)
        state.watermarks = self._landing("watermarks")
        for topic in ("keyed", "keyless", "result"):
            state.topics[topic] = self._landing(topic)
        keyed, keyless, result = state.topics.values()
        samples = [_column(at, name, type_) for at, (name, (type_, *_)) in enumerate(_SAMPLES.items(), 2)]
        samples[0].is_partial = True
        copied = {"number": 1, "oid": 1, "floor": _COPIED, "landed": _LAST, "visible": _LAST}
        keyed.shown = Generation(raw=keyed.raw, columns=[_column(1, "id", _ID), *samples], key=[1], **copied)
        keyed.shown.has_moves, keyed.shown.truncated_at = True, 3
        keyless.shown = Generation(raw=keyless.raw, columns=[_column(1, "id", _ID)], **copied)
        output = Output(name="", topic="", columns=[OutputColumn(name="n", sql_type="", type=_NUMBER)], key=[])
        result.shown = Generation.of_output(result.raw, output)
        live = {"keyed": Standing(view=keyed.view, state="live")}
        for serial in (_COPIED, _LAST):
            serials = {landing.shown.id: serial for landing in state.topics.values() if landing.shown}
            self._watermarks.append(Watermark(micros=serial, serials=serials, tables=live, offset=0))
        records = [
            watermarks.times_record({n: n for n in range(_LAST + 1)}),
            watermarks.record_for(self._watermarks[1]),
        ]
        rows = {
            keyed.raw: _changes(_KEYED, _ROW),
            keyless.raw: _changes(_KEYLESS, {}),
            result.raw: _texts([(b"{}", json.dumps({"n": n}).encode()) for n in range(_LAST)]),
            state.watermarks.raw: _texts([(record.key, record.value) for record in records]),
        }
        started = time.monotonic()
        for raw, its_rows in rows.items():
            ingest.append(raw, its_rows)
        counts = " + ".join(f"(SELECT COUNT(*) FROM {self._names.raw(raw)})" for raw in rows)
        while self._owner.session.value(f"SELECT {counts}") < sum(map(len, rows.values())):
            if time.monotonic() - started > _LANDING_SECONDS:
                raise Unhealthy(f"{ingest.host} took rows, which had not landed after {_LANDING_SECONDS} s.")
            time.sleep(1)
        self._require("rejected rows", audits.newly_rejected(self._owner.session, [keyed], self._names), [0])
        return f"Rows that were sent to {ingest.host} landed in {time.monotonic() - started:.0f} s."

    def _require(self, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            raise Unhealthy(
                f"Snowflake gave {found} for {what}, and cdcctl expects {wanted}.",
                "That is a fault in cdcctl. Do not rely on its tables in this account, and report this message.",
            )

    def _read(self, query: str) -> list[tuple[Any, ...]]:
        with self._access.log_in("reader", "check") as session:
            return [tuple(row.values()) for row in session.rows(query)]

    def _require_rows(self) -> None:
        keyed, keyless, result = (self._names.view(landing.view) for landing in self._state.topics.values())
        shown = self._state.topics["keyed"].shown
        assert shown is not None
        columns = [column for column in shown.columns if column.source_name in _SAMPLES]
        picks = [f"{types.spelling_by_value(quote(c.name), c.type)} AS c{c.number}" for c in columns]
        others = f"(SELECT SUM(ID) FROM {keyless}) AS total_of_ids, (SELECT SUM(N) FROM {result}) AS newest"
        wanted = [(4, *(_SAMPLES[column.source_name][2] for column in columns), 7, _LAST - 1)]
        self._require("the rows", self._read(f"SELECT ID, {', '.join(picks)}, {others} FROM {keyed}"), wanted)

    def _show(self) -> str:
        shared_views.show(self._owner)
        for landing in list(self._state.topics.values()):
            views.adopt(self._owner, landing)
        self._require_rows()
        self._require("_cdc.tables", self._read(f"SELECT state FROM {self._names.tables}"), [("live",)])
        digest = Digest(self._names.view(self._state.topics["keyless"].view), {}, [], types.NUMBER)
        self._require("a checksum", self._read(digest.sums(1)), [("e", 4, str(4 * 0xD41D8CD98F00B20))])
        return "They give each type's value, and what changes leave of the rows."

    def _merge_up_to(self, watermark: Watermark, *, catches_up: bool) -> None:
        assert self._state.watermarks is not None
        merge = Merge(watermark, self._state.watermarks.raw)
        for topic in self._state.topics:
            merge.add(self._owner, topic, catches_up=catches_up and topic == "keyed")
        if not catches_up and (past := self._state.topics["keyed"].history):
            merge.expiring, merge.expire_before = {"keyed": past}, 3
        merge.run(self._owner.session, self._names)
        self._require("a merge's failures", merge.failures, {})
        for topic in merge.tables:
            merge.finish(self._owner, topic)
        self._require_rows()

    def _require_versions(self, wanted: list[tuple[int, bool]]) -> None:
        history = self._names.history(self._state.topics["keyed"].view)
        self._require("the history", self._read(f"SELECT ID, _CDC_DELETED FROM {history} ORDER BY ID"), wanted)

    def _merge(self) -> str:
        self._merge_up_to(self._watermarks[0], catches_up=True)
        self._require_versions([(1, True), (2, True), (3, True), (4, False)])
        landing = self._state.topics["keyed"].model_copy(deep=True)
        assert landing.shown is not None
        view = self._names.view(landing.view)
        origins = {column.name: views.inner_name(landing.shown, column) for column in landing.shown.columns}
        commented = Definition(of_columns=dict.fromkeys(origins, "COMMENT 'kept'"))
        query = f"SELECT {', '.join(origins.values())} FROM {self._names.raw(landing.views.inner)}"
        self._owner.run(attachments.create(view, commented, query, replacing=True))
        landing.shown.columns[1].name = "RENAMED"
        landing.shown.columns[-2].has_misfit = True
        views.adopt(self._owner, landing)
        comments = {row["name"]: row["comment"] for row in self._owner.session.rows(f"DESC VIEW {view}")}
        self._require("a renamed column's comment", comments["RENAMED"], "kept")
        self._merge_up_to(self._watermarks[1], catches_up=False)
        self._require_versions([(3, True), (4, False)])
        return "No view's result changes by a merge, and a comment survives a schema change."

    def _purge(self) -> str:
        purge = Purge(kept=["id", "born"], keys=[{"id": "3"}])
        purges.purge(self._owner, self._owner.session, self._state.topics["keyed"], purge)
        self._require_rows()
        self._require_versions([(4, False)])
        return "Columns and rows can be erased."

    def clean_up(self) -> None:
        try:
            for landing in list(self._state.topics.values()):
                views.drop(self._owner, landing)
            self._owner.run(*(f"DROP VIEW IF EXISTS {view}" for view in self._state.views))
            self._state.watermarks = None
            self._owner.drop_needless()
        finally:
            self._owner.log_out()
