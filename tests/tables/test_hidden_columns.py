import pytest

from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.selection import Override, Selection
from cdcctl.tables.source_table import SourceColumn, SourcePart, SourceTable
from cdcctl.tables.state import PipelineState
from cdcctl.tables.types import TEXT

HIDES_SSN = Selection(exclude_columns=["people.ssn"])


def table(oid, name, columns, *, parts=(), **details):
    """`columns` are names, with `-` for one that was dropped. `details` has more fields for some."""
    described = [
        SourceColumn(
            number=number,
            name=column,
            type=TEXT,
            type_oid=25,
            type_modifier=-1,
            sql_type="text",
            **details.get(column, {}),
        )
        for number, column in enumerate(columns.split(), 1)
        if column != "-"
    ]
    stored = [
        SourcePart(oid=part, sql_schema="public", sql_name=name, file=1, full_identity=True, identity=[])
        for part in parts or [oid]
    ]
    return SourceTable(
        oid=oid, schema_name="public", name=name, sql_name=name, columns=described, last_column_number=0, parts=stored
    )


PEOPLE, FORMS = table(1, "people", "id name ssn", parts=[10, 11]), table(2, "forms", "id ssn", parts=[20])


def hidden_after(*looks, selection=HIDES_SSN):
    """Each look is by a keeper that has just started, from what the last one stored."""
    stored = PipelineState().model_dump_json()
    for tables in looks:
        pipeline_state = PipelineState.model_validate_json(stored)
        hidden_columns = HiddenColumns(pipeline_state, selection)
        hidden_columns.look(tables)
        stored = pipeline_state.model_dump_json()
    return {
        f"{t.name}.{c.name}"
        for t in looks[-1]
        for c in t.columns
        if hidden_columns.treatments(t.oid)[c.number] != "keep"
    }


@pytest.mark.parametrize(
    ("then", "hidden"),
    [
        ([PEOPLE, FORMS], "people.ssn"),
        ([table(1, "persons", "id name tin")], "persons.tin"),
        ([table(1, "people", "id name - tin")], "people.tin"),
        ([table(2, "forms", "id ssn note SSN")], "forms.SSN"),
        ([table(3, "people", "id name ssn tin")], "people.ssn people.tin"),
        ([table(3, "forms", "id ssn note")], ""),
        ([table(3, "other", "ssn note")], "other.ssn"),
        ([table(3, "copy", "id name ssn tin")], "copy.ssn copy.tin"),
        ([table(10, "detached", "ssn tin name id")], "detached.ssn detached.tin"),
        ([table(2, "forms", "id ssn", parts=[20, 11])], "forms.ssn"),
        ([table(1, "people", "id name ssn tin"), table(3, "other", "tin note")], "people.ssn people.tin other.tin"),
        ([table(2, "forms", "id ssn row", row={"fields": ["a", "ssn"]}), table(3, "other", "row")], "forms.row"),
    ],
)
def test_what_may_hold_a_hidden_value_is_held_back(then, hidden):
    assert hidden_after([PEOPLE, FORMS], then) == hidden_after([PEOPLE, FORMS], then, then) == set(hidden.split())


def test_what_is_made_of_a_hidden_column_is_held_back_from_the_start():
    people = table(1, "people", "id ssn last4 twice", last4={"inputs": [2]}, twice={"inputs": [1]})
    log = table(2, "log", "id was", was={"fields": ["id", "ssn"]})
    assert hidden_after([people, log]) == {"people.ssn", "people.last4", "log.was"}


def test_a_hidden_name_counts_though_its_table_is_not_followed():
    assert hidden_after([], [table(3, "backup", "id ssn")]) == {"backup.ssn"}
    assert not hidden_after([], [table(3, "other", "id")], selection=Selection(exclude_columns=["secrets.*"]))


def test_a_restored_source_keeps_what_was_decided():
    renamed = table(1, "people", "id name tin note")
    restored = [table(7, "people", "id name tin note"), table(8, "forms", "id ssn")]
    assert hidden_after([PEOPLE, FORMS], [renamed, FORMS], restored) == {"people.tin", "people.note"}


def test_a_hidden_columns_default_is_not_kept():
    people = PEOPLE.but(parts=[PEOPLE.parts[0].but(missing={"name": "a", "ssn": "b"})])
    (looked_at,) = HiddenColumns(PipelineState(), HIDES_SSN).look([people])
    assert looked_at.parts[0].missing == {"name": "a"}


@pytest.mark.parametrize("name", ["repack.log_16400", "repack.table_16400", "squeeze.tasks", "app.pgosc_st_people_1a"])
def test_a_tools_scratch_table_is_followed_only_by_its_very_name(name):
    assert not Selection().follows(*name.split("."))
    assert not Selection(tables=["*", "*.*"]).follows(*name.split("."))
    assert Selection(overrides=[Override(pattern=name, follow=True)]).follows(*name.split("."))
    assert Selection().follows("repack", "orders") and Selection().follows("public", "log_2024")
