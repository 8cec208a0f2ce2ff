"""`_cdc.tables`: each table's state, and the time of the source's commit that it stands at."""

from collections.abc import Mapping

from cdcctl.tables.patterns import literal
from cdcctl.topics.commits import CommitPosition, State
from cdcctl.warehouses.duckdb.database import Connection
from cdcctl.warehouses.loaded import Sources

# Its row in _cdc.positions. No topic has a space in its name.
_COMMITS = "commit records"
# Live tables all stand at the same commit, so a batch changes one row, however many tables there are.
_SETUP = f"""
    CREATE TABLE IF NOT EXISTS _cdc.standings (
        topic VARCHAR, table_schema VARCHAR, table_name VARCHAR, status VARCHAR, state VARCHAR, micros BIGINT);
    CREATE TABLE IF NOT EXISTS _cdc.history_gaps (
        table_schema VARCHAR, table_name VARCHAR, starts_after TIMESTAMPTZ, ends_at TIMESTAMPTZ);
    INSERT INTO _cdc.positions SELECT '{_COMMITS}', '{{}}' WHERE '{_COMMITS}' NOT IN (SELECT topic FROM _cdc.positions);
    CREATE OR REPLACE VIEW _cdc.tables AS
        SELECT table_schema, table_name, CASE status WHEN 'followed' THEN state ELSE status END AS state,
            make_timestamptz(CASE state WHEN 'live' THEN commit.micros ELSE standings.micros END) AS committed_at
        FROM _cdc.standings, (
            SELECT nullif((state ->> 'micros')::BIGINT, 0) AS micros FROM _cdc.positions WHERE topic = '{_COMMITS}'
        ) AS commit"""


class Standings:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.execute(_SETUP)
        ((stored,),) = connection.execute("SELECT state FROM _cdc.positions WHERE topic = ?", [_COMMITS]).fetchall()
        self._saved_states: dict[str, State] = dict(
            connection.execute("SELECT topic, state FROM _cdc.standings").fetchall()
        )
        self.position = self._position = CommitPosition.model_validate_json(stored)
        self._states: dict[str, State] = {}

    def follow(self, sources: Sources) -> None:
        if self._position.topic_id != sources.commits_topic_id:
            self.restart()
            self._position = self._position.but(topic_id=sources.commits_topic_id)
        rows = [
            f"({', '.join(map(literal, (topic, each.route.target_schema, each.route.target_name, each.status)))})"
            for topic, each in sources.tables.items()
        ]
        if rows:
            self._connection.execute(f"""
                MERGE INTO _cdc.standings USING (VALUES {", ".join(rows)}) AS given (topic, s, t, status) USING (topic)
                WHEN MATCHED AND standings.status <> given.status THEN UPDATE SET status = given.status
                WHEN NOT MATCHED THEN INSERT VALUES (given.topic, s, t, given.status, 'behind', NULL)""")

    def restart(self) -> None:
        self._position = self._position.but(position=0, restart=(0, self._position.micros))

    def state(self, topic: str) -> State:
        """As of the last commit."""
        return self._saved_states.get(topic, "behind")

    def stands_at(self, topic: str) -> int:
        """The time of the last commit at which it was live."""
        if self.state(topic) == "live":
            return self.position.micros
        found = self._connection.execute("SELECT max(micros) FROM _cdc.standings WHERE topic = ?", [topic]).fetchall()
        return int(found[0][0] or 0)

    def move(self, position: CommitPosition, states: Mapping[str, State]) -> None:
        self._states = {topic: state for topic, state in states.items() if state != self.state(topic)}
        for state in set(self._states.values()):
            topics = [topic for topic, each in self._states.items() if each == state]
            self._connection.execute(
                "UPDATE _cdc.standings SET state = ?, micros = if(state = 'live', nullif(?, 0), micros) "
                "WHERE topic IN (SELECT unnest(?))",
                [state, self.position.micros, topics],
            )
        self._position = position

    def unsaved(self) -> dict[str, str]:
        return {} if self._position == self.position else {_COMMITS: literal(self._position.model_dump_json())}

    def saved(self) -> None:
        self._saved_states |= self._states
        self.position, self._states = self._position, {}

    def roll_back(self) -> None:
        self._position, self._states = self.position, {}


def leave(connection: Connection, topic: str, micros: int, *, for_good: bool) -> None:
    """For a table that is being purged."""
    if for_good:
        connection.execute("DELETE FROM _cdc.standings WHERE topic = ?", [topic])
    connection.execute(
        "UPDATE _cdc.standings SET state = 'stopped', micros = ? WHERE topic = ? AND state = 'live'", [micros, topic]
    )
