"""Keeps cdcctl's publication from making the application's UPDATE and DELETE fail.

It has a connection and a thread of its own, so that it acts whatever holds up the keeper's rounds.
"""

from contextlib import suppress

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.folder.report import FAILING_WRITES, Problem
from cdcctl.source import publications, replication
from cdcctl.tables.patterns import literal, quote

SECONDS = 0.5
_ANSWER_SECONDS = 20


class IdentityWatch:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._source = postgres.Reconnecting(lambda: home.source_parameters, _ANSWER_SECONDS)
        self._reset_on: postgres.Connection | None = None
        # The relations that cannot be updated now.
        self.failing: list[str] = []

    def run(self) -> list[Problem]:
        config = self._home.config.read()
        if config.owns_publication:
            # A source that is down is reported by the rounds.
            with suppress(CdcctlError, psycopg.Error):
                connection = self._source.connection()
                # An upgrade to Postgres 18 makes its options harmful, and stops the rounds before they get to them.
                if connection is not self._reset_on:
                    replication.reset_publication(connection, config.publication)
                    self._reset_on = connection
                self.failing = list(publications.unpublish_without_identity(connection, config.publication).values())
        return [_problem(name, config.publication) for name in self.failing]


def _problem(relation: str, publication: str) -> Problem:
    return Problem(
        subject=FAILING_WRITES,
        message=(
            f"The application's UPDATE and DELETE of {relation} fail: it has lost its replica identity, and another "
            "session's lock, such as that of CREATE INDEX CONCURRENTLY, keeps cdcctl from unpublishing it."
        ),
        fix=(
            f"Cancel that session, which pg_locks shows WHERE relation = {literal(relation)}::regclass, and start it "
            "again once the table is unpublished. Or, at the price of a new copy of every table, "
            f"run DROP PUBLICATION {quote(publication)};"
        ),
    )
