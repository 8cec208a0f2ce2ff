"""Reads a large copy by whole record batches, while its topic is taken from the loader's consumer.

The consumer gets the topic back for anything but plain rows, so it alone deals with markers, deletes and faults.
"""

import logging
import time
from collections.abc import Callable, Mapping

import polars as pl
import pyarrow as pa

from cdcctl.clients.record_batches import BatchFetcher
from cdcctl.errors import Unreachable
from cdcctl.topics.decoding import Decoder
from cdcctl.warehouses.loading.backlog import BATCH_BYTES, Backlog
from cdcctl.warehouses.loading.transactions import Transactions

log = logging.getLogger(__name__)
_LARGE_FETCH_RECORDS = 2000
# One of DuckDB's row groups. It would write fewer rows twice: to its log, and then to the table.
_BATCH_ROWS = 122_880
# For more rows to come; and before the next try, which may meet the same obstacle.
_PATIENCE_SECONDS = 1
_UNREACHABLE_SECONDS = 300


class _Copy:
    """Its rows that are fetched, and not yet applied."""

    def __init__(self, topic: str, start: int, fetcher: BatchFetcher, decoder: Decoder) -> None:
        self.topic = topic
        self.fetcher = fetcher
        self._decoder = decoder
        self._rows: list[pa.RecordBatch] = []
        self._bytes = 0
        # The offset after the last row, and the next one to fetch, which may lie past the end of a transaction.
        self.end = self._next = start
        self._grown_at = time.monotonic()
        self.is_over = False

    @property
    def is_full(self) -> bool:
        return sum(map(len, self._rows)) >= _BATCH_ROWS or self._bytes >= BATCH_BYTES

    def fetch(self) -> bool:
        """Returns whether there was anything."""
        batches = self.fetcher.fetch(self._next)
        self.is_over = batches is None or (not batches and time.monotonic() - self._grown_at > _PATIENCE_SECONDS)
        for batch in batches or ():
            if not batch.ends_transaction:
                records = batch.records()
                if records is None or (rows := self._decoder.decode_batch(records, batch.count)) is None:
                    self.is_over = True
                    break
                skipped = max(0, self._next - batch.first_offset)
                self._rows.append(rows.slice(skipped, _BATCH_ROWS - sum(map(len, self._rows))))
                self._bytes, self.end = self._bytes + len(records), batch.first_offset + skipped + len(self._rows[-1])
            self._next = batch.first_offset + batch.count if batch.ends_transaction else self.end
            self._grown_at = time.monotonic()
            if self.is_full:
                break
        return bool(batches)

    def take(self) -> pl.DataFrame | None:
        rows, self._rows, self._bytes = self._rows, [], 0
        return pl.DataFrame(pa.Table.from_batches(rows)) if rows else None


class BulkReader:
    def __init__(self, backlog: Backlog, transactions: Transactions, connect: Callable[[str], BatchFetcher]) -> None:
        self._backlog = backlog
        self._transactions = transactions
        self._connect = connect
        self._copy: _Copy | None = None
        self._not_before = 0.0
        self._last_topic: str | None = None

    @property
    def is_reading(self) -> bool:
        return self._copy is not None

    def consider(self, counts: Mapping[str, int]) -> None:
        """`counts` are the records that each topic has just given."""
        if self._copy or time.monotonic() < self._not_before:
            return
        for topic in (topic for topic, count in counts.items() if count >= _LARGE_FETCH_RECORDS):
            if (table_schema := self._transactions.copy_under_way(topic)) and self._backlog.lend(topic):
                self._copy = _Copy(topic, self._backlog.fetched[topic], self._connect(topic), Decoder(table_schema))
                if topic != self._last_topic:
                    log.info("Reading the copy in %s by whole record batches", topic)
                self._last_topic = topic
                return

    def read(self) -> bool:
        """Returns whether there may be more to read at once."""
        if (copy := self._copy) is None:
            return False
        try:
            has_fetched = copy.fetch()
        except Unreachable as error:
            log.warning("%s is read record by record. %s", copy.topic, error.message)
            self._give_back(copy.topic, _UNREACHABLE_SECONDS)
            return False
        if (copy.is_full or copy.is_over) and (rows := copy.take()) is not None:
            if self._transactions.apply_rows(copy.topic, rows, copy.end - 1):
                self._backlog.fetched[copy.topic] = copy.end
            else:
                copy.is_over = True
        if copy.is_over:
            self._give_back(copy.topic, _PATIENCE_SECONDS)
        return has_fetched

    def _give_back(self, topic: str, seconds: float) -> None:
        """The consumer goes on after the last row that was applied."""
        self._backlog.take_back(topic)
        self._not_before = time.monotonic() + seconds
        self.close()

    def close(self) -> None:
        if self._copy:
            self._copy.fetcher.close()
            self._copy = None
