"""Each file in tests/cases is a kind of fault that other tools have, or that this one had."""

import re
from contextlib import contextmanager

from tests.support.command import ROOT

CASES = {path.stem: path.read_text().split("\n-- changes\n") for path in sorted((ROOT / "tests/cases").glob("*.sql"))}
EXACT = [case for case in CASES if case != "no-replica-identity"]
# The stream does not carry these changes, so a second copy is right, unless the keeper saw each step.
COPIED_AGAIN = {
    "case_add_column_default.per_row_default",
    "case_column_name_reused.items",
    "case_drop_column.readded",
    "case_drop_recreate_table.rates",
    "case_enum_added_then_renamed.tickets",
    "case_key_dropped_for_a_while.codes",
    "case_partition_bounds_moved.readings",
    "case_partition_maintenance.visits",
    "case_retype_column.rewritten",
    "case_retype_column.widened",
}


def schemas_of(case):
    return re.findall(r"CREATE SCHEMA (\w+)", CASES[case][0])


@contextmanager
def replicating(cdcctl, source):
    """Runs them all through one pipeline."""
    for half in (0, 1):
        script = "\nRESET search_path;\n".join(halves[half] for halves in CASES.values())
        if source.major == 14:  # It has no scale below zero, or above the precision.
            script = script.replace("numeric(5,-3)", "numeric(8,0)").replace("numeric(3,8)", "numeric(8,8)")
        source.psql(script)
        cdcctl.wait()
    yield cdcctl
    source.psql("".join(f"DROP SCHEMA {schema} CASCADE;" for case in CASES for schema in schemas_of(case)))


def copied_again(cdcctl):
    tables = cdcctl.json("table", "list")["tables"]
    return {f"{t['schema']}.{t['name']}" for t in tables if t["schema"].startswith("case_") and t["copies"] > 1}
