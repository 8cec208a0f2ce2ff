"""Makes each followed table's topic, and notices one that was lost."""

from collections.abc import Sequence

from cdcctl.clients.kafka import Kafka
from cdcctl.tables.state import TableState
from cdcctl.tables.state_machine import Outdated

_TOPICS_A_TURN = 100


class TableTopics:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._turn = 0

    def ensure(self, table_states: Sequence[TableState], *, is_at_rest: bool) -> None:
        """While nothing is written or waited for, a lost topic does no harm, so many are looked at in turns."""
        turns = len(table_states) // _TOPICS_A_TURN + 1 if is_at_rest else 1
        self._turn += 1
        due = [
            table_state
            for place, table_state in enumerate(table_states, self._turn)
            if place % turns == 0 or table_state.topic_id is None or table_state.life.copy_reason
        ]
        topics = self._kafka.ensure_topics({table_state.route.topic: {} for table_state in due})
        for table_state in due:
            if table_state.topic_id != topics[table_state.route.topic].id:
                table_state.tell(Outdated("its topic was lost", fault=True))
                table_state.topic_id = topics[table_state.route.topic].id
