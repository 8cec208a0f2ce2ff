import pytest

from cdcctl.tables.source_state import SourceState, has_failed_over, may_be_restored, why_not_the_same

BEFORE = SourceState(system_id="1", database_oid=5, timeline=1, started_at="monday", lsn=1000, slot_restart_lsn=900)
RESTARTED = BEFORE.but(started_at="tuesday", lsn=2000)


@pytest.mark.parametrize(
    ("now", "told"),
    [
        (RESTARTED.but(system_id="2"), "replaced"),
        (RESTARTED.but(database_oid=6), "replaced"),
        (RESTARTED.but(lsn=999), "earlier point"),
        (RESTARTED.but(slot_restart_lsn=800), "earlier point"),
    ],
)
def test_another_source_is_told_from_the_same(now, told):
    assert told in why_not_the_same(BEFORE, now)


def test_only_the_same_database_on_another_timeline_has_failed_over():
    assert has_failed_over(BEFORE, RESTARTED.but(timeline=2))
    assert not has_failed_over(BEFORE, RESTARTED)
    assert not has_failed_over(BEFORE, RESTARTED.but(timeline=2, system_id="2"))


def test_a_restart_is_the_same_source_unless_the_slot_went_with_it():
    assert why_not_the_same(BEFORE, RESTARTED) is None
    assert may_be_restored(BEFORE, RESTARTED.but(slot_restart_lsn=None))
    assert not may_be_restored(BEFORE, BEFORE.but(slot_restart_lsn=None))
