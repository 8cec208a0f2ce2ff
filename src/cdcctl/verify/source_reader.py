"""The source's side of a comparison: long reads, of the standby if the user has named one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import Unreachable
from cdcctl.folder.home import Home
from cdcctl.source import hashing, standbys
from cdcctl.source.connecting import connect_to_source
from cdcctl.source.giving_way import PoliteReader


class SourceReader:
    def __init__(self, home: Home, stack: ExitStack) -> None:
        self._primary = stack.enter_context(connect_to_source(home))
        parameters = standbys.to_read(self._primary, home.source_parameters, home.settings.standby)
        self._is_standby = parameters is not None
        self.connection, observer = (
            stack.enter_context(postgres.connect(parameters or home.source_parameters)) for _ in range(2)
        )
        self._reader = PoliteReader(self.connection, observer)
        # With the usual work_mem, the sums of the ranges would spill to disk.
        self.connection.execute(
            "SET lock_timeout = '30s'; SET default_transaction_read_only = on; SET work_mem = '32MB'"
        )
        if home.selection.hashes:
            for name, text in hashing.hash_key_settings(home.secrets.read().hashing).items():
                self.connection.execute("SELECT set_config(%s, %s, false)", [name, text])

    def rows(self, sql: str) -> Iterator[tuple[Any, ...]]:
        """They have all that the primary had committed at the call."""
        if self._is_standby:
            standbys.await_replay(self._primary, self.connection)
        try:
            return self._reader.rows(sql)
        except psycopg.errors.SerializationFailure as error:
            raise Unreachable(
                "The standby cancelled a read, to replay the primary's log.", "Set hot_standby_feedback = on there."
            ) from error


@contextmanager
def reading(home: Home) -> Iterator[SourceReader]:
    with ExitStack() as stack:
        yield SourceReader(home, stack)
