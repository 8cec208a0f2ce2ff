"""Keyed state for the harness. Values pass through PyFlink's own coders, so a wrong type fails as on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from pyflink.datastream import state
from pyflink.fn_execution.coders import from_type_info


def _stored(type_info: Any, value: Any) -> Any:
    coder = from_type_info(type_info).get_impl()
    return None if value is None else coder.decode(coder.encode(value))


class _State:
    def __init__(self, descriptor: Any, by_key: dict[Any, Any], key: Callable[[], Any]) -> None:
        self._descriptor = descriptor
        self._by_key = by_key
        self._key = key

    def _read(self) -> Any:
        return deepcopy(self._by_key.get(self._key()))

    def _write(self, value: Any) -> None:
        self._by_key[self._key()] = _stored(self._descriptor.type_info, value)

    def clear(self) -> None:
        self._by_key.pop(self._key(), None)


class _Value(_State):
    value, update = _State._read, _State._write


class _List(_State):
    update = _State._write

    def get(self) -> list[Any]:
        return self._read() or []

    def add(self, value: Any) -> None:
        self.add_all([value])

    def add_all(self, values: Iterable[Any]) -> None:
        self._write([*self.get(), *values])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.get())


class _Reducing(_State):
    get = _State._read

    def add(self, value: Any) -> None:
        former = self._read()
        self._write(value if former is None else self._descriptor.get_reduce_function().reduce(former, value))


class _Aggregating(_State):
    def get(self) -> Any:
        return None if self._read() is None else self._descriptor.get_agg_function().get_result(self._read())

    def add(self, value: Any) -> None:
        function, former = self._descriptor.get_agg_function(), self._read()
        self._write(function.add(value, function.create_accumulator() if former is None else former))


class _Map(_State, state.MapState):  # type: ignore[misc]
    @property
    def _entries(self) -> dict[Any, Any]:
        entries: dict[Any, Any] = self._by_key.setdefault(self._key(), {})
        return entries

    def get(self, key: Any) -> Any:
        return deepcopy(self._entries.get(key))

    def put(self, key: Any, value: Any) -> None:
        self.put_all({key: value})

    def put_all(self, entries: Mapping[Any, Any]) -> None:
        self._entries.update(_stored(self._descriptor.type_info, dict(entries)))

    def remove(self, key: Any) -> None:
        self._entries.pop(key, None)

    def contains(self, key: Any) -> bool:
        return key in self._entries

    def items(self) -> Iterator[tuple[Any, Any]]:
        return map(deepcopy, self._entries.items())

    def keys(self) -> Iterator[Any]:
        return iter(self._entries)

    def values(self) -> Iterator[Any]:
        return map(deepcopy, self._entries.values())

    def is_empty(self) -> bool:
        return not self._entries


_CLASSES: dict[type, type[_State]] = {
    state.ValueStateDescriptor: _Value,
    state.ListStateDescriptor: _List,
    state.MapStateDescriptor: _Map,
    state.ReducingStateDescriptor: _Reducing,
    state.AggregatingStateDescriptor: _Aggregating,
}


class MemoryStates:
    def __init__(self, key: Callable[[], Any]) -> None:
        self._key = key
        self._contents: dict[str, dict[Any, Any]] = {}
        self.layout: dict[str, str] = {}

    def open(self, descriptor: Any) -> Any:
        kind = _CLASSES[type(descriptor)]
        expiry = "" if descriptor._ttl_config is None else ", with a time to live"
        self.layout[descriptor.name] = f"{kind.__name__.strip('_').lower()} of {descriptor.type_info!r}{expiry}"
        return kind(descriptor, self._contents.setdefault(descriptor.name, {}), self._key)

    def content(self, name: str, key: Any) -> Any:
        return deepcopy(self._contents[name].get(key))
