import pytest

from tests.support import cases
from tests.support.exactness import assert_exact


@pytest.fixture(scope="module")
def replicated(own, source):
    with cases.replicating(own, source):
        yield own


@pytest.mark.parametrize("case", cases.EXACT)
def test_copy_is_exact(replicated, case):
    for schema in cases.schemas_of(case):
        assert_exact(replicated, schema)


def test_only_what_the_stream_cannot_carry_is_copied_again(replicated):
    assert cases.copied_again(replicated) <= cases.COPIED_AGAIN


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
    assert widened == {
        "amounts": ["v"],
        "boards": ["declared_2d", "declared_1d"],
        "ledger": ["wide", "fine"],
        "measures": ["free", "fixed"],
    }
    assert "widened to text: free, fixed" in replicated.run("status", code=4).stdout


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
