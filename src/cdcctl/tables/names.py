"""Names for topics, Avro and the warehouse. Two names in the source never become one."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Literal

# DuckDB reads the first of two names as a database, if there is one of that name.
_DUCKDB_OWN_SCHEMAS = ("cdcctl", "_cdc", "temp", "system", "information_schema", "pg_catalog")
JOBS_SCHEMA = "streams"
# Ends the names that `up` tries its ACLs on.
CHECK = "cdcctl-check"


def free(wanted: str, taken: Iterable[str], fold: Callable[[str], str]) -> str:
    used = {fold(name) for name in taken}
    candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in candidates if fold(name) not in used)


def restricted(name: str, forbidden: str) -> str:
    """The name itself, or what is left of it and a digest of the whole."""
    kept = re.sub(forbidden, "_", name)
    return name if kept == name else f"{kept}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def topic_name(prefix: str, schema: str, table: str, taken: Iterable[str]) -> str:
    wanted = ".".join([prefix, *(restricted(part, r"[^A-Za-z0-9_-]") for part in (schema, table))])
    # Kafka takes "." and "_" for the same, and its folders may be on a disk that ignores case.
    return free(wanted, taken, lambda name: name.lower().replace(".", "_"))


def avro_name(name: str, taken: Iterable[str] = ()) -> str:
    return free(restricted(name, r"^(?=[0-9])|[^A-Za-z0-9_]"), taken, str)


def subject(topic: str, part: Literal["key", "value"] = "value") -> str:
    """Where the registry keeps a topic's schema, by Confluent's convention."""
    return f"{topic}-{part}"


def subjects(topic: str, *, keyed: bool = True) -> list[str]:
    return [subject(topic, "key"), subject(topic)] if keyed else [subject(topic)]


def warehouse_schema(schema: str, taken: Iterable[str]) -> str:
    wanted = _not_ours(schema) if schema.lower().startswith(history_schema("")) else schema
    return free(wanted, [*taken, *_DUCKDB_OWN_SCHEMAS], str.lower)


def warehouse_table(name: str, taken: Iterable[str]) -> str:
    return free(_not_ours(name), taken, str.lower)


def warehouse_column(name: str, taken: Iterable[str]) -> str:
    # A column named rowid would hide the one by which equal rows are told apart.
    return free(_not_ours(name), [*taken, "rowid"], str.lower)


def _not_ours(name: str) -> str:
    return "source" + name if name.lower().startswith("_cdc") else name


def history_schema(target_schema: str) -> str:
    return f"_cdc_history_{target_schema}"


class Topics:
    """The topics that are no table's. None of them matches `<prefix>.*`."""

    def __init__(self, prefix: str) -> None:
        self.barriers = f"{prefix}-barriers"
        self.commits = f"{prefix}-commits"
        self.heartbeat = f"{prefix}-heartbeat"
        self.dead_letters = f"{prefix}-dead-letters"
        self.watermarks = f"{prefix}-warehouse-watermarks"
        # These are on shared clusters only.
        self.check = f"{prefix}-{CHECK}"
        self.offsets = f"{prefix}-offsets"
        self.lease = f"{prefix}-lease"
