"""Tables that seem unchanged are neither parsed nor spelt out again, which must hide no change."""

import pytest

from cdcctl.errors import CdcctlError
from cdcctl.folder.state_file import StateFile
from cdcctl.tables.purge import Purge
from cdcctl.tables.state import PipelineState, TableState
from cdcctl.tables.state_machine import Outdated
from tests.support.topics import route_of

CHANGES = {
    "a field": lambda table_state: setattr(table_state, "topic_id", "new"),
    "its life": lambda table_state: table_state.tell(Outdated("its topic was lost", fault=True)),
    "an entry": lambda table_state: table_state.memberships.update({1: "new"}),
    "the purge's stage": lambda table_state: setattr(table_state.purge, "stage", "done"),
    "a list in the purge": lambda table_state: table_state.purge.jobs.append("totals"),
}


@pytest.fixture
def saved(tmp_path):
    tables = [TableState(route=route_of(name), purge=Purge()) for name in "ab"]
    for table_state in tables:
        table_state.life = table_state.life.but(copy_reason=None)
    file, pipeline_state = StateFile(tmp_path / "state.json"), PipelineState(epoch="first", tables=tables)
    file.save(pipeline_state)
    return file, pipeline_state


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_place_is_saved_and_read(saved, change):
    file, pipeline_state = saved
    before = file.read()
    CHANGES[change](pipeline_state.tables[0])
    file.save(pipeline_state)
    assert file.read().model_dump() == file.load().model_dump() == pipeline_state.model_dump() != before.model_dump()
    assert file.read().tables[1] is before.tables[1]


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace('"oid":0', '"oid":[]')])
def test_damage_is_named(saved, damage):
    file, _ = saved
    file.read()
    file.path.write_text(damage(file.path.read_text()))
    with pytest.raises(CdcctlError, match=r"state\.json is damaged"):
        file.read()
