"""Reads a Kinesis stream or a DynamoDB stream: all its shards, and each only after those that it came from."""

import time
from collections.abc import Iterator
from typing import Any

# In place of a sequence number.
FINISHED = "finished"
_LISTING_SECONDS = 10


class ShardReader:
    """`positions` has the last sequence number that was read of each shard. Store it together with what was read."""

    def __init__(self, client: Any, stream: dict[str, str], positions: dict[str, str]) -> None:
        self._client = client
        # As the client's calls name it.
        self._stream = stream
        self._shards: dict[str, dict[str, Any]] = {}
        self._listed_at = -_LISTING_SECONDS
        self._iterators: dict[str, str] = {}
        self.positions = positions

    def _list(self) -> Iterator[dict[str, Any]]:
        after: dict[str, str] = {}
        while True:
            page = self._client.describe_stream(**self._stream, **after)["StreamDescription"]
            yield from page["Shards"]
            if not (page.get("HasMoreShards") or page.get("LastEvaluatedShardId")):
                return
            after = {"ExclusiveStartShardId": page["Shards"][-1]["ShardId"]}

    def _is_done(self, shard_id: str | None) -> bool:
        return shard_id not in self._shards or self.positions.get(shard_id) == FINISHED

    def read(self) -> list[dict[str, Any]]:
        """One call's worth of each shard that is due."""
        if time.monotonic() - self._listed_at > _LISTING_SECONDS:
            self._shards, self._listed_at = {shard["ShardId"]: shard for shard in self._list()}, time.monotonic()
            self.positions = {name: at for name, at in self.positions.items() if name in self._shards}
        due = [
            shard
            for name, shard in self._shards.items()
            if not self._is_done(name)
            and all(self._is_done(shard.get(parent)) for parent in ("ParentShardId", "AdjacentParentShardId"))
        ]
        return [record for shard in due for record in self._read(shard)]

    def _read(self, shard: dict[str, Any]) -> list[dict[str, Any]]:
        name = shard["ShardId"]
        try:
            answer = self._client.get_records(
                ShardIterator=self._iterators.pop(name, None) or self._iterator(name), Limit=1000
            )
        except self._client.exceptions.ExpiredIteratorException:
            return []
        records = [record | {"ShardId": name} for record in answer["Records"]]
        for record in records[-1:]:
            self.positions[name] = record.get("dynamodb", record)["SequenceNumber"]
        is_closed = "EndingSequenceNumber" in shard["SequenceNumberRange"]
        if not answer.get("NextShardIterator") or (is_closed and not records and answer.get("MillisBehindLatest") == 0):
            self.positions[name], self._listed_at = FINISHED, -_LISTING_SECONDS
        else:
            self._iterators[name] = answer["NextShardIterator"]
        return records

    def _iterator(self, name: str) -> str:
        start = {"ShardIteratorType": "TRIM_HORIZON"}
        if name in self.positions:
            field = "SequenceNumber" if "StreamArn" in self._stream else "StartingSequenceNumber"
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", field: self.positions[name]}
        return self._client.get_shard_iterator(**self._stream, ShardId=name, **start)["ShardIterator"]
