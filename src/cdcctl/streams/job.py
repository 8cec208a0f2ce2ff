"""What a job's `build(job)` is given."""

import difflib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from cdcctl.streams import values

if TYPE_CHECKING:
    from pyflink.datastream import DataStream, RuntimeContext, StreamExecutionEnvironment
    from pyflink.metrics import Counter


@dataclass(frozen=True)
class Record:
    """Of a topic."""

    key: bytes | None
    value: bytes | None


def counter(runtime_context: "RuntimeContext", name: str) -> "Counter":
    """One that cdcctl's metrics show. Make it in a function's `open`, and call its `inc`."""
    return runtime_context.get_metrics_group().add_group("cdcctl").counter(name)


def _one_of(wanted: str, names: Sequence[str], what: str) -> str:
    if wanted not in names:
        near = difflib.get_close_matches(wanted, names, n=1)
        raise LookupError(f"there is no {what} {wanted}" + (f"; did you mean {near[0]}?" if near else ""))
    return wanted


class Job:
    def __init__(self, environment: "StreamExecutionEnvironment", request: Mapping[str, Any]) -> None:
        # PyFlink's own.
        self.environment = environment
        self.name: str = request["name"]
        # When its state was begun, in milliseconds. A restart and a change of code keep it, and a rebuild raises it.
        self.epoch: int = request["epoch"]
        self._request = request
        # What the rest of cdcctl is told: by table, the numbers of its columns; and by topic, whether it is compacted.
        self._tables: dict[int, list[int]] = {}
        self._read: list[str] = []
        self._written: dict[str, bool] = {}
        self._result: dict[str, object] | None = None

    def table(self, name: str, *columns: str) -> "DataStream":
        """A captured table as Changes: first an insert for each row, then what happens to these columns."""
        from pyflink.datastream import DataStream

        tables = self._request["tables"]
        by_name = {f"{table['schema']}.{table['name']}": table for table in tables}
        bare = [table["name"] for table in tables]
        by_name |= {table["name"]: table for table in tables if bare.count(table["name"]) == 1}
        table = by_name[_one_of(name, list(by_name), "captured table")]
        known = {column["name"]: column for column in table["columns"]}
        if not columns:
            raise ValueError(f"name the columns of {name} that the job needs; it has {', '.join(known)}")
        if table["id"] in self._tables:
            raise ValueError(f"{name} is read twice; use the first stream again")
        chosen = [known[_one_of(column, list(known), f"column of {name} named")] for column in dict.fromkeys(columns)]
        self._tables[table["id"]] = [column["number"] for column in chosen]
        texts = self._java().Changes.of(
            self._java_environment, table["topic"], self._kafka("reader"), json.dumps(chosen), table["generation"]
        )
        kinds = {column["name"]: column["kind"] for column in chosen}
        return DataStream(texts).map(partial(values.read_change, kinds)).name(f"changes of {name}")

    def topic(self, name: str, *, out_of_order: timedelta | None = None) -> "DataStream":
        """A topic as Records, from its start. With `out_of_order`, their timestamps are event time."""
        from pyflink.datastream import DataStream

        topic = self._request["scope"] + name
        if topic in self._read:
            raise ValueError(f"{name} is read twice; use the first stream again")
        self._read.append(topic)
        millis = -1 if out_of_order is None else out_of_order // timedelta(milliseconds=1)
        rows = self._java().Topics.read(self._java_environment, topic, self._kafka("reader"), millis)
        return DataStream(rows).map(lambda row: Record(*(None if part is None else bytes(part) for part in row)))

    def write(self, stream: "DataStream", topic: str, *, key: Callable[[Any], object] | None = None) -> None:
        """Writes each element to a topic that cdcctl makes for the job, exactly once."""

        def messages(value: object) -> list[tuple[bytes | None, bytes | None]]:
            return [(values.to_bytes(key(value)) if key else None, values.to_bytes(value))]

        if (topic := self._request["scope"] + topic) in self._written:
            raise ValueError(f"{topic} is written twice; join the streams with `union`")
        self._written[topic] = False
        self._write(stream, topic, messages)

    def result(self, stream: "DataStream", columns: Mapping[str, str], *, key: Sequence[str] | str) -> None:
        """Keeps the table streams.NAME. A dict replaces the row that has its key, and a Change may also delete one."""
        if self._result is not None:
            raise ValueError("a job has one result")
        typed = [values.ResultColumn.of(name, sql_type) for name, sql_type in columns.items()]
        key = [_one_of(name, list(columns), "column named") for name in ([key] if isinstance(key, str) else key)]
        self._result = {"columns": list(map(vars, typed)), "key": key}
        self._write(stream, self._request["result_topic"], partial(values.result_messages, typed, key))

    def _write(self, stream: "DataStream", topic: str, messages: Callable[[Any], Sequence[Sequence[Any]]]) -> None:
        from pyflink.common import Row, Types

        def rows(value: object) -> Iterator[Row]:
            yield from (Row(*message) for message in messages(value))

        encoded = stream.flat_map(rows, Types.ROW([Types.PRIMITIVE_ARRAY(Types.BYTE())] * 2))
        prefix = f"{self._request['run']}-{topic}"
        self._java().Topics.write(encoded._j_data_stream, topic, self._kafka("writer"), prefix)

    @property
    def _java_environment(self) -> Any:
        return self.environment._j_stream_execution_environment

    def _java(self) -> Any:
        from pyflink.java_gateway import get_gateway

        return get_gateway().jvm.cdcctl.flink.streams

    def _kafka(self, role: str) -> Any:
        from pyflink.java_gateway import get_gateway

        properties = get_gateway().jvm.java.util.Properties()
        for name, value in self._request[role].items():
            properties.setProperty(name, value)
        return properties
