"""What people attach to a view survives, or its table stops."""

from collections import Counter

import pytest

from cdcctl.tables.purge import Purge
from cdcctl.warehouses.snowflake import attachments, purges

VIEW = "CDC_PIPELINE.REALTIME.T"
MASK = " WITH MASKING POLICY GOV.P.MASK USING (WORD, ID) WITH TAG (GOV.P.PII='as (a, b)') COMMENT 'on (word)'"
ROWS = " WITH ROW ACCESS POLICY GOV.P.REGIONS ON (ID) COMMENT='ours'"


@pytest.fixture
def protected(two_rows, account):
    view = account.view(VIEW)
    view.columns["WORD"], view.clauses, view.is_secure = MASK, ROWS, True
    account.applicable = {"GOV.P.MASK", "GOV.P.PII", "GOV.P.REGIONS"}
    account.grants.add(("ANALYST", "SELECT", "VIEW", VIEW))
    return two_rows


def test_they_follow_columns_that_swap_names_and_survive_a_new_copy(protected, keeper, account):
    protected.source.execute("ALTER TABLE t RENAME id TO x; ALTER TABLE t RENAME word TO id")
    protected.alter("RENAME x TO word")
    protected.alter("ADD more int")
    keeper.settle()
    protected.source.execute("ALTER TABLE t ALTER more TYPE text")
    protected.copy()
    keeper.settle()
    view = account.view(VIEW)
    # In doubt, the column that took the masked one's name is masked too.
    assert view.columns == dict.fromkeys(["WORD", "ID"], MASK.replace("WORD, ID", '"ID", "WORD"')) | {"MORE": ""}
    assert view.clauses == ROWS.replace("(ID)", '("WORD")') and view.is_secure
    assert ("ANALYST", "SELECT", "VIEW", VIEW) in account.grants
    assert protected.shown() == protected.expected()


def test_a_column_that_comes_back_is_masked_again(protected, keeper, account):
    for change in ("DROP word", "ADD word text"):
        protected.alter(change)
        keeper.settle()
    assert "GOV.P.MASK" in account.view(VIEW).columns["WORD"]


def test_a_history_starts_with_them(protected, keeper, account):
    keeper.histories.add("t")
    keeper.settle()
    history = account.view("CDC_PIPELINE._CDC.T_HISTORY")
    assert "GOV.P.MASK" in history.columns["WORD"] and "GOV.P.REGIONS" in history.clauses


def test_a_new_copy_and_a_merge_leave_the_view_alone(protected, keeper, account):
    view, account.applicable = account.view(VIEW), set()
    protected.source.execute("DELETE FROM t WHERE id = 1")
    protected.copy()
    keeper.settle()
    keeper.merge()
    assert account.view(VIEW) is view and protected.shown() == Counter([(2, "b")])


@pytest.mark.parametrize(
    ("change", "unknown", "why"),
    [
        ("ADD more int", "GOV.P.MASK", "may not apply"),
        ("ADD more int", "GOV.P.PII", "may not apply"),
        ("DROP word", None, "needs the column WORD"),
    ],
)
def test_a_table_stops_where_one_cannot_be_carried_over(protected, keeper, account, change, unknown, why):
    view = account.view(VIEW)
    view.clauses = ROWS.replace("(ID)", "(WORD)")
    account.applicable.discard(unknown)
    protected.alter(change)
    keeper.settle()
    assert why in protected.landing.delivery.halt
    assert account.view(VIEW) is view and protected.shown() == Counter([(1, "a"), (2, "b")])
    assert keeper.rows("SELECT state FROM _cdc.tables") == Counter([("stopped",)])

    view.clauses = ""
    account.applicable.add(unknown)
    protected.copy()
    keeper.settle()
    assert protected.shown() == protected.expected() and not protected.landing.delivery.halt


def test_a_purge_goes_through_and_leaves_a_view_that_it_cannot_replace_unreadable(protected, keeper, account):
    view, account.applicable = account.view(VIEW), set()
    purges.purge(keeper.owner, keeper.owner.session, protected.landing, Purge(kept=["id"]))
    keeper.turn()
    assert account.view(VIEW) is view
    assert not account.tables_with("'b'")
    with pytest.raises(Exception, match="query failed"):
        protected.shown()


def test_odd_names_and_texts_are_not_taken_for_syntax():
    ddl = """create view "a (b" copy grants (\n\t"as"" ,x" COMMENT 'it''s ) \\' as',\n\tSECURE\n) as select 1"""
    parsed = attachments.parse(ddl)
    assert parsed.of_columns == {'as" ,x': "COMMENT 'it''s ) \\' as'", "SECURE": ""} and not parsed.is_secure
