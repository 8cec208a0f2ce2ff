"""What `_cdc.tables` shows: each table's state, and the time of the source's commit that it stands at."""

from collections.abc import Mapping

from cdcctl.topics.commits import CommitPosition, State
from cdcctl.value import Value
from cdcctl.warehouses.sources import Sources


class Standing(Value):
    table_schema: str
    table_name: str
    status: str
    state: State = "behind"
    # When it was last live. Live tables all stand at the same commit, so a batch changes none of these.
    micros: int | None = None


class Standings:
    """As of the last commit of the source that the tables were brought to."""

    def __init__(self, tables: Mapping[str, Standing], position: CommitPosition) -> None:
        self._saved = dict(tables)
        self.position = self.saved_position = position
        # By topic. None is for one that is gone.
        self.unsaved: dict[str, Standing | None] = {}

    def _get(self, topic: str) -> Standing | None:
        return self.unsaved.get(topic, self._saved.get(topic))

    def follow(self, sources: Sources, names: Mapping[str, tuple[str, str]]) -> None:
        if self.position.topic_id != sources.commits_topic_id:
            self.restart()
            self.position = self.position.but(topic_id=sources.commits_topic_id)
        for topic, source in sources.tables.items():
            fields = {"table_schema": names[topic][0], "table_name": names[topic][1], "status": source.status}
            known = self._get(topic)
            if (standing := known.but(**fields) if known else Standing.model_validate(fields)) != known:
                self.unsaved[topic] = standing

    def restart(self) -> None:
        self.position = self.position.but(position=0, restart=(0, self.position.micros))

    def state(self, topic: str) -> State:
        return standing.state if (standing := self._get(topic)) else "behind"

    def stands_at(self, topic: str) -> int:
        """The time of the last commit at which it was live."""
        standing = self._get(topic)
        return 0 if standing is None else self.position.micros if standing.state == "live" else standing.micros or 0

    def move(self, position: CommitPosition, states: Mapping[str, State]) -> None:
        for topic, state in states.items():
            if (standing := self._get(topic)) and standing.state != state:
                self.unsaved[topic] = standing.but(state=state, micros=self.stands_at(topic) or None)
        self.position = position

    def leave(self, topic: str, *, for_good: bool) -> None:
        """For a table that is being purged."""
        if for_good:
            self.unsaved[topic] = None
        elif self.state(topic) == "live":
            self.move(self.position, {topic: "stopped"})

    def saved(self) -> None:
        for topic, standing in self.unsaved.items():
            self._saved.update({topic: standing}) if standing else self._saved.pop(topic, None)
        self.saved_position, self.unsaved = self.position, {}

    def roll_back(self) -> None:
        self.position, self.unsaved = self.saved_position, {}
