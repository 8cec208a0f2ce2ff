"""What holds after any sequence of events."""

from itertools import accumulate, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from cdcctl.tables import state_machine as machine
from cdcctl.tables.state import TableState
from cdcctl.tables.state_machine import HEALING_INTERVAL_SECONDS, MOST_ATTEMPTS, Life, advance

BUDGET_GB = 1
SIZE = st.sampled_from([0, 2 * 10**9])
# Each makes an event of the table's life so far, and the time.
STEPS = [
    st.just(lambda life, now: machine.Found()),
    st.sampled_from(["stopped", "dropped", "removed"]).map(lambda to: lambda life, now: machine.Left(to, "it left")),
    st.just(lambda life, now: machine.Failed("it failed")),
    st.just(lambda life, now: machine.SourceReplaced("the source is another")),
    st.booleans().map(lambda fault: lambda life, now: machine.Outdated("it is outdated", fault)),
    st.just(lambda life, now: machine.Outdated("it missed changes", fault=True, mendable=True)),
    st.sampled_from([machine.ResyncAsked(), machine.MendAsked()]).map(lambda asked: lambda life, now: asked),
    st.just(lambda life, now: machine.MendRequested()),
    *[SIZE.map(lambda size: lambda life, now: machine.CopyRequested("t", size, BUDGET_GB, now))] * 3,
    *[st.just(lambda life, now: machine.CopyArrived(life.generation))] * 2,
    st.just(lambda life, now: machine.Current()),
    st.just(lambda life, now: machine.Purged(whole=False)),
]


@st.composite
def lives(draw):
    """Each step as (before, event, after)."""
    steps = draw(st.lists(st.tuples(st.one_of(STEPS), st.sampled_from([1, 5000])), min_size=20, max_size=60))
    life, history = Life(), []
    for (make, _), now in zip(steps, accumulate(seconds for _, seconds in steps), strict=True):
        event = make(life, now)
        history.append((life, event, life := advance(life, event)))
    return history


def copies(history):
    return [(before, event) for before, event, after in history if after.generation != before.generation]


@given(lives())
def test_only_a_request_starts_a_copy_and_only_one_that_is_due(history):
    for before, event in copies(history):
        assert isinstance(event, machine.CopyRequested)
        assert before.status == "followed" and before.copy_reason and before.attempts < MOST_ATTEMPTS
    assert all(after.generation - before.generation in (0, 1) for before, _, after in history)


@given(lives())
def test_nothing_is_copied_over_what_may_be_the_only_copy_until_the_user_asks(history):
    guarded = False
    for before, event, after in history:
        if isinstance(event, machine.SourceReplaced | machine.ResyncAsked | machine.MendAsked):
            guarded = isinstance(event, machine.SourceReplaced)
        assert not (guarded and (after.generation != before.generation or after.status == "followed"))


@settings(max_examples=300)
@given(lives())
def test_only_a_table_that_was_whole_and_has_since_only_missed_changes_is_mended(history):
    may_mend = False
    for before, event, after in history:
        if isinstance(event, machine.MendRequested) and after != before:
            assert may_mend and after.whole and not before.stop_reason
        needs_copy = isinstance(event, machine.ResyncAsked | machine.Purged) or event in (
            machine.Outdated("it is outdated", fault) for fault in (True, False)
        )
        may_mend = after.whole or (may_mend and not needs_copy)


@settings(max_examples=300)
@given(lives())
def test_healing_keeps_within_its_budget(history):
    healings = [event for before, event in copies(history) if before.healing]
    assert all(event.bytes <= BUDGET_GB * 1e9 for event in healings)
    assert all(b.now - a.now >= HEALING_INTERVAL_SECONDS for a, b in pairwise(healings))


@given(lives())
def test_a_table_that_was_not_followed_is_not_whole_without_a_new_copy(history):
    assert not [after for _, _, after in history if after.status != "followed" and after.whole]


@given(lives())
def test_a_resync_always_leads_to_a_whole_table(history):
    life = history[-1][2]
    for event in (machine.ResyncAsked(), machine.Found(), machine.CopyRequested("t", 10**12, BUDGET_GB, 0)):
        life = advance(life, event)
    assert advance(life, machine.CopyArrived(life.generation)).whole


@given(lives())
def test_a_lost_command_costs_nothing_and_leaves_the_copy_due(history):
    for before, event in copies(history):
        assert advance(advance(before, event), machine.CommandLost(before)) == before


def test_a_second_fault_within_the_hour_stops_the_table_and_names_the_fix():
    life = Life(generation=1, whole_generation=1, copy_reason=None)
    for now in (100, 200):
        life = advance(life, machine.Outdated("records are missing", fault=True))
        life = advance(life, machine.CopyRequested("public.t", 0, BUDGET_GB, now))
        life = advance(life, machine.CopyArrived(life.generation))
    assert (life.status, life.generation) == ("stopped", 2)
    assert "less than an hour ago" in life.reason and "`cdcctl table resync public.t`" in life.reason


def test_a_stop_that_the_first_format_stored_still_holds():
    route = {"id": 1, "schema_name": "s", "name": "t", "topic": "t", "target_schema": "s", "target_name": "t"}
    stored = {"place": route, "status": "stopped", "reason": "why", "halt": "why", "due": "a fault", "shape": None}
    state = TableState.model_validate(stored | {"healing": True, "attempts": 2, "whole_generation": 3, "copies": 3})
    assert state.life == Life(
        status="stopped",
        reason="why",
        stop_reason="why",
        copy_reason="a fault",
        healing=True,
        attempts=2,
        whole_generation=3,
        copies=3,
    )
    assert TableState.model_validate_json(state.model_dump_json()) == state
