"""Among many tables, the keeper looks at few topics in a round of rest, and still finds one that was lost."""

from types import SimpleNamespace

import pytest

from cdcctl.keeper.table_topics import TableTopics
from cdcctl.tables.state import TableState
from cdcctl.tables.state_machine import Life
from tests.support.topics import route_of

TABLES = 250


class EmptiedKafka:
    """Stands in for one that has lost every topic."""

    def ensure_topics(self, configs):
        return {name: SimpleNamespace(id="new") for name in configs}


@pytest.mark.parametrize(("is_at_rest", "rounds"), [(True, 3), (False, 1)])
def test_every_lost_topic_is_found(is_at_rest, rounds):
    live = Life(copy_reason=None, generation=1, whole_generation=1)
    tables = [TableState(route=route_of(chr(0x100 + n)), life=live, topic_id="old") for n in range(TABLES)]
    topics = TableTopics(EmptiedKafka())
    for _ in range(rounds):
        assert any(table.life.whole for table in tables)
        topics.ensure(tables, is_at_rest=is_at_rest)
    assert {(table.topic_id, table.life.copy_reason) for table in tables} == {("new", "its topic was lost")}
