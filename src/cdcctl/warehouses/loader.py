"""The loader: applies the topics to DuckDB in batches, and answers queries while it holds the file."""

import logging
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import duckdb
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message
from tenacity import Retrying, retry_if_exception_message, retry_if_not_exception_type, stop_after_delay, wait_fixed

from cdcctl.clients.kafka import is_end
from cdcctl.errors import Unhealthy
from cdcctl.folder.jobs import Output
from cdcctl.lifecycle.daemon import start
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.tables.state import Entry
from cdcctl.topics import dead_letters
from cdcctl.topics.traffic import Counting
from cdcctl.value import Value
from cdcctl.warehouses.duckdb import database, rewrite, server
from cdcctl.warehouses.duckdb.memory import Memory
from cdcctl.warehouses.duckdb.writer import Loading

log = logging.getLogger(__name__)
_BATCH_RECORDS = 100_000
_BATCH_BYTES = 48 << 20
_SMALL_BATCH = 1000
_LONGEST_REST_SECONDS = 0.15
_STUCK_SECONDS = 600
_REFRESH_SECONDS = 0.2
_TRIM_SECONDS = 1
_PURGE_RETRY_SECONDS = 60
# A commit reports it as an error of the transaction.
_NO_MEMORY = "(?is).*(out of memory|failed to (allocate|pin)|could not allocate)"


def _dumped(by_topic: Mapping[str, Value]) -> dict[str, object]:
    return {topic: value.model_dump() for topic, value in by_topic.items()}


class Loader:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        folder = pipeline.home.warehouse
        shutil.rmtree(folder / "exports", ignore_errors=True)
        self._file = folder / database.FILE_NAME
        if not self._file.exists():
            self._file.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        # A query that began while the loader was down may still have the file.
        patiently = Retrying(
            retry=retry_if_exception_message(match="(?s).*lock"),
            wait=wait_fixed(0.2),
            stop=stop_after_delay(60),
            reraise=True,
        )
        self._connection = patiently(database.open_file, folder, pipeline.settings.loader_memory_mb, read_only=False)
        self._inode = self._file.stat().st_ino
        self._memory = Memory(self._connection.cursor(), pipeline.settings.loader_memory_mb)
        self._counting = Counting()
        self._loading = Loading(self._connection.cursor(), self._set_aside, self._counting.add)
        self._despite_queries = Retrying(
            retry=retry_if_not_exception_type(duckdb.FatalException) & retry_if_exception_message(match=_NO_MEMORY),
            before_sleep=lambda _: self._memory.end_queries(),
            wait=wait_fixed(0.5),
            stop=stop_after_delay(30),
            reraise=True,
        )
        self._sources: tuple[dict[str, str], list[Output], set[str]] | None = None
        self._consumer: Consumer | None = None
        self._purged = rewrite.purged(self._connection)
        self._purge_failure: str | None = None
        self._purge_after = 0.0
        self._refreshed_at = self._trimmed_at = self._turned_at = time.monotonic()

    def run(self, stopping: threading.Event) -> None:
        self._refresh()
        pages: dict[str, Callable[[], object]] = {
            "/health": self._health,
            "/alive": dict,
            "/purged": lambda: {"ids": list(self._purged), "failure": self._purge_failure},
            "/deliveries": lambda: _dumped(self._loading.deliveries),
            "/traffic": lambda: _dumped(self._counting.by_topic),
        }
        config, secrets = self._pipeline.config, self._pipeline.home.secrets.read()
        server.serve(config.ports["loader"], secrets.api, self._connection, self._memory, self._file.parent, pages)
        log.info("Loading into %s", self._file)
        self._loading.migrate()
        while not stopping.is_set():
            self._turned_at = time.monotonic()
            if self._turned_at - self._refreshed_at > _REFRESH_SECONDS:
                self._refresh()
            if self._turned_at - self._trimmed_at > _TRIM_SECONDS:
                self._memory.trim_cache()
                self._trimmed_at = self._turned_at
            self._load()
        with suppress(duckdb.TransactionException):  # A query is running; the log is replayed at the next start.
            self._connection.execute("CHECKPOINT")

    def _health(self) -> dict[str, object]:
        if time.monotonic() - self._turned_at > _STUCK_SECONDS:
            raise Unhealthy("stuck in one batch")
        return {}

    def _set_aside(self, unreadable: Sequence[tuple[Message, str]]) -> None:
        topic_ids = {topic: delivery.topic_id for topic, delivery in self._loading.deliveries.items()}
        dead_letters.set_aside(self._pipeline, unreadable, topic_ids)

    def _refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        if not self._file.exists() or self._file.stat().st_ino != self._inode:
            raise SystemExit("The warehouse's file was removed or replaced. Starting again, from what is there.")
        home, ledger = self._pipeline.home, self._pipeline.home.ledger.read()
        tables = {entry.place.topic: entry.topic_id for entry in ledger.entries if entry.topic_id}
        jobs = home.job_states.read().jobs
        outputs = [job.run.output for job in jobs.values() if job.run and job.run.output]
        if (tables, outputs, set(jobs)) != self._sources:
            self._sources = tables, outputs, set(jobs)
            self._despite_queries(self._loading.follow, tables, outputs, jobs.keys())
            self._assign()
        if ledger.to_purge_from_warehouse(self._purged) and self._refreshed_at >= self._purge_after:
            self._purge(ledger.to_purge_from_warehouse(()))

    def _purge(self, entries: Sequence[Entry]) -> None:
        log.info("Writing the file anew, to purge %s", ", ".join(entry.place.label for entry in entries))
        self._turned_at = math.inf  # However long it takes, the loader is not stuck.
        try:
            rewrite.purge(self._loading, self._file.parent, entries)
        except (duckdb.Error, OSError) as error:
            log.warning("The purge failed: %s", error)
            self._purge_failure, self._purge_after = str(error), time.monotonic() + _PURGE_RETRY_SECONDS
        else:
            # In place, since an exit would count as a crash.
            os.execv(sys.executable, sys.orig_argv)

    def _assign(self) -> None:
        if self._consumer:
            self._consumer.close()
        starts = {topic: delivery.position or OFFSET_BEGINNING for topic, delivery in self._loading.deliveries.items()}
        self._consumer = self._pipeline.kafka.consumer(starts, **{"auto.offset.reset": "error"})

    def _load(self) -> None:
        assert self._consumer is not None
        first = self._consumer.poll(_REFRESH_SECONDS)
        messages, size = ([first], len(first)) if first is not None else ([], 0)
        while messages and len(messages) < _BATCH_RECORDS and size < _BATCH_BYTES:
            if not (more := self._consumer.consume(10_000, 0)):
                break
            messages += more
            size += sum(map(len, more))
        events = [message for message in messages if message.error()]
        ends = {event.topic() or "": event.offset() or 0 for event in events if is_end(event)}
        if messages:
            began = time.monotonic()
            records = [message for message in messages if not message.error()] if events else messages
            self._despite_queries(self._loading.load, records, ends)
            # A batch has a fixed cost, so without a rest a trickle of changes would take a whole core.
            if len(events) < len(messages) < _SMALL_BATCH:
                time.sleep(min(2 * (time.monotonic() - began), _LONGEST_REST_SECONDS))
        for event in events:
            error = event.error()
            if error and error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._loading.fail(
                    event.topic() or "", "its topic no longer has the place that the warehouse had reached", rewind=True
                )
                self._assign()


if __name__ == "__main__":
    pipeline, stopping = start()
    Loader(pipeline).run(stopping)
