"""Each file in tests/cases is a kind of fault that other tools have. They all go through one pipeline."""

import re

import pytest

from tests.support.command import ROOT
from tests.support.exactness import assert_exact

CASES = {path.stem: path.read_text().split("\n-- changes\n") for path in sorted((ROOT / "tests/cases").glob("*.sql"))}
# The stream does not carry these changes, so a second copy is right, unless the keeper saw each step.
COPIED_AGAIN = {"per_row_default", "readded", "rates", "visits", "rewritten", "widened"}


def schemas_of(case):
    return re.findall(r"CREATE SCHEMA (\w+)", CASES[case][0])


@pytest.fixture(scope="module")
def replicated(own, source):
    for half in (0, 1):
        source.psql("\n".join(halves[half] for halves in CASES.values()))
        own.wait()
    yield own
    source.psql("".join(f"DROP SCHEMA {schema} CASCADE;" for case in CASES for schema in schemas_of(case)))


@pytest.mark.parametrize("case", [case for case in CASES if case != "no-replica-identity"])
def test_copy_is_exact(replicated, case):
    for schema in schemas_of(case):
        assert_exact(replicated, schema)


def test_only_what_the_stream_cannot_carry_is_copied_again(replicated):
    tables = replicated.json("table", "list")["tables"]
    assert {
        table["name"] for table in tables if table["schema"].startswith("case_") and table["copies"] > 1
    } <= COPIED_AGAIN


def test_verify_agrees_on_every_type(replicated):
    verdicts = replicated.json("verify", "case_*.*", code=4)["tables"]
    assert [(v["table"], v["state"]) for v in verdicts if v["state"] != "equal"] == [
        ("case_no_replica_identity.notes", "stopped")
    ]


def test_a_table_without_replica_identity_is_stopped_with_its_fix(replicated):
    table = replicated.table("case_no_replica_identity", "notes")
    assert table.state == "stopped"
    assert table.reason.endswith("ALTER TABLE case_no_replica_identity.notes REPLICA IDENTITY FULL;")
    assert "case_no_replica_identity.notes" in replicated.run("wait").stdout
    replicated.run("wait", "--strict", code=4)
    assert replicated.json("status", code=4)["healthy"] is False


def test_a_column_is_widened_only_for_a_value_that_does_not_fit(replicated):
    tables = replicated.json("table", "list")["tables"]
    widened = {
        table["name"]: table["widened"] for table in tables if table["schema"].startswith("case_") and table["widened"]
    }
    assert widened == {"measures": ["fixed"], "boards": ["declared_2d", "declared_1d"]}
    assert "widened to text: fixed" in replicated.run("status", code=4).stdout


def test_columns_have_their_natural_types(replicated):
    types = {row[0]: row[1] for row in replicated.rows("DESCRIBE case_delete_not_null_columns.fees")}
    assert types == {
        "id": "INTEGER",
        "label": "VARCHAR",
        "due": "DATE",
        "made": "TIMESTAMP WITH TIME ZONE",
        "amount": "DECIMAL(8,2)",
        "ref": "UUID",
        "tags": "VARCHAR[]",
        "meta": "JSON",
        "grace": "INTERVAL",
    }
