"""Fetches a topic's record batches as Kafka stores them. librdkafka would make an object of each record."""

import asyncio
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.structs import TopicPartition

from cdcctl.clients.tls import tls_context
from cdcctl.errors import Unreachable
from cdcctl.folder.logins import KafkaLogin

# A batch's first offset, its length from there on, its format, its attributes and its number of records.
_HEADER = struct.Struct(">qi4xb4xh34xi")
_BEFORE_LENGTH = 12
_FORMAT = 2
_LZ4, _TRANSACTIONAL, _CONTROL = 0x03, 0x10, 0x20
# Without the bit that says whose clock gave the times.
_KIND = 0x37
_READ_COMMITTED = 1
_FETCH_BYTES = 4 << 20
_TIMEOUT_MS = 3000


@dataclass(frozen=True)
class RecordBatch:
    first_offset: int
    count: int
    _kind: int
    _body: memoryview

    @property
    def ends_transaction(self) -> bool:
        return bool(self._kind & _CONTROL)

    def records(self) -> bytes | None:
        """None unless the batch is whole, and of the kind that the connector writes."""
        if self._kind == _LZ4 | _TRANSACTIONAL:
            with suppress(OSError):
                return bytes(pa.input_stream(pa.py_buffer(self._body), compression="lz4").read())
        return None


def _split(fetched: memoryview) -> Iterator[RecordBatch]:
    """A fetch may end amid a batch."""
    while len(fetched) >= _HEADER.size:
        first_offset, length, version, attributes, count = _HEADER.unpack_from(fetched)
        if (end := _BEFORE_LENGTH + length) > len(fetched) or version != _FORMAT:
            return
        yield RecordBatch(first_offset, count, attributes & _KIND, fetched[_HEADER.size : end])
        fetched = fetched[end:]


class BatchFetcher:
    def __init__(self, login: KafkaLogin, topic: str) -> None:
        self._topic = topic
        self._loop = asyncio.new_event_loop()
        context = tls_context(login) if login.tls else None
        if context:
            context.check_hostname = login.checks_names
        self._client = AIOKafkaClient(
            loop=self._loop,
            bootstrap_servers=login.servers,
            request_timeout_ms=_TIMEOUT_MS,
            security_protocol=login.protocol,
            ssl_context=context,
            sasl_mechanism=login.mechanism,
            sasl_plain_username=login.user,
            sasl_plain_password=login.password,
        )
        self._leader: int | None = None

    def fetch(self, offset: int) -> list[RecordBatch] | None:
        """Committed ones, from the batch that has this offset. None if some are of an aborted transaction."""
        try:
            return self._loop.run_until_complete(self._fetch(offset))
        except (KafkaError, OSError) as error:
            raise Unreachable(f"Kafka failed: {error}.") from error

    async def _fetch(self, offset: int) -> list[RecordBatch] | None:
        if self._leader is None:
            self._client.add_topic(self._topic)
            await self._client.bootstrap()
            await self._client.force_metadata_update()
            self._leader = self._client.cluster.leader_for_partition(TopicPartition(self._topic, 0))
        request = FetchRequest(0, 1, _FETCH_BYTES, _READ_COMMITTED, [(self._topic, [(0, offset, _FETCH_BYTES)])])
        ((_, ((_, code, _, _, _, aborted, *_, fetched),)),) = (await self._client.send(self._leader, request)).topics
        if code:
            raise for_code(code)()
        return None if aborted else list(_split(memoryview(fetched or b"")))

    def close(self) -> None:
        self._loop.run_until_complete(self._client.close())
        self._loop.close()
