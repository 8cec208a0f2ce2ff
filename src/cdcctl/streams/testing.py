"""Runs a KeyedProcessFunction or a KeyedCoProcessFunction with no cluster and no Java."""

import collections
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

import cloudpickle
from pyflink.datastream import TimeDomain

from cdcctl.streams.memory_state import MemoryStates

_NO_WATERMARK = -(1 << 63)


def _millis(moment: datetime) -> int:
    if moment.tzinfo is None:
        raise ValueError(f"{moment} has no time zone")
    return round(moment.timestamp() * 1000)


class Harness:
    """Each call returns what the function put out. `key` gives an element's key, as in `key_by`."""

    def __init__(self, function: Any, key: Callable[[Any], Any], *, now: datetime | None = None) -> None:
        # A cluster gets a copy too.
        self._function = cloudpickle.loads(cloudpickle.dumps(function))
        self._key_of = key
        self._key: Any = None
        self._times = {
            TimeDomain.PROCESSING_TIME: _millis(now or datetime.now(UTC)),
            TimeDomain.EVENT_TIME: _NO_WATERMARK,
        }
        # Each is a time and a key. A dict keeps their order.
        self._timers: dict[Any, dict[tuple[int, Any], None]] = {domain: {} for domain in self._times}
        self._states = MemoryStates(lambda: self._key)
        self.counters: collections.Counter[str] = collections.Counter()
        self._function.open(self._runtime_context())

    def process(self, value: Any, *, at: datetime | None = None, second_input: bool = False) -> list[Any]:
        """`at` is the element's event time."""
        self._key, function = self._key_of(value), self._function
        first = getattr(function, "process_element1", None) or function.process_element
        return _listed(
            (function.process_element2 if second_input else first)(value, self._context(_millis(at) if at else None))
        )

    def advance_clock(self, to: datetime) -> list[Any]:
        return self._advance(TimeDomain.PROCESSING_TIME, _millis(to))

    def advance_watermark(self, to: datetime) -> list[Any]:
        return self._advance(TimeDomain.EVENT_TIME, _millis(to))

    def state(self, name: str, key: Any) -> Any:
        """What a state holds for a key: a value, a list or a dict; or None."""
        return self._states.content(name, key)

    def layout(self) -> dict[str, str]:
        """The form of each state that the function has asked for."""
        return self._states.layout

    def close(self) -> None:
        self._function.close()

    def _advance(self, domain: Any, to: int) -> list[Any]:
        self._times[domain], timers, out = max(to, self._times[domain]), self._timers[domain], []
        while timers and (timer := min(timers, key=lambda timer: timer[0]))[0] <= to:
            del timers[timer]
            at, self._key = timer
            out += _listed(self._function.on_timer(at, self._context(at, domain)))
        return out

    def _context(self, timestamp: int | None, domain: Any = None) -> SimpleNamespace:
        clock, events = self._timers[TimeDomain.PROCESSING_TIME], self._timers[TimeDomain.EVENT_TIME]
        timer_service = SimpleNamespace(
            current_processing_time=lambda: self._times[TimeDomain.PROCESSING_TIME],
            current_watermark=lambda: self._times[TimeDomain.EVENT_TIME],
            register_processing_time_timer=lambda at: clock.setdefault((at, self._key)),
            register_event_time_timer=lambda at: events.setdefault((at, self._key)),
            delete_processing_time_timer=lambda at: clock.pop((at, self._key), None),
            delete_event_time_timer=lambda at: events.pop((at, self._key), None),
        )
        return SimpleNamespace(
            get_current_key=lambda: self._key,
            timestamp=lambda: timestamp,
            timer_service=lambda: timer_service,
            time_domain=lambda: domain,
        )

    def _runtime_context(self) -> SimpleNamespace:
        def counter(name: str) -> SimpleNamespace:
            return SimpleNamespace(
                inc=lambda n=1: self.counters.update({name: n}),
                dec=lambda n=1: self.counters.update({name: -n}),
                get_count=lambda: self.counters[name],
            )

        unrecorded = SimpleNamespace(update=lambda _value: None, mark_event=lambda _count=1: None)
        metrics = SimpleNamespace(
            counter=counter, **dict.fromkeys(("gauge", "meter", "distribution"), lambda *_, **__: unrecorded)
        )
        metrics.add_group = lambda *_: metrics
        kinds = ("", "list_", "map_", "reducing_", "aggregating_")
        return SimpleNamespace(
            **{f"get_{kind}state": self._states.open for kind in kinds},
            **dict.fromkeys(("get_task_name", "get_task_name_with_subtasks"), lambda: "harness"),
            **dict.fromkeys(("get_index_of_this_subtask", "get_attempt_number"), lambda: 0),
            **dict.fromkeys(("get_number_of_parallel_subtasks", "get_max_number_of_parallel_subtasks"), lambda: 1),
            get_job_parameter=lambda _name, default: default,
            get_metrics_group=lambda: metrics,
        )


def _listed(out: Iterable[Any] | None) -> list[Any]:
    return list(out or ())
