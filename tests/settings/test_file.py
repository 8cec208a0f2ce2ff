import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdcctl import settings
from cdcctl.errors import UsageError
from cdcctl.settings import file, file_edits
from cdcctl.tables.selection import Override, Selection
from tests.support.command import ROOT

TEXT = """# The shop.
warehouse = ["duckdb", "iceberg"]
jobs = ["jobs/*.sql"]
exclude = [
    "audit",  # Too large.
    "tmp_*",
]

[table."public.users"]
columns = ["id", "email", "region", "a.b"]
hash = ["email"]
where = "region = 'eu'"
history = true
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file.PATH.write_text(TEXT)


@pytest.mark.parametrize(
    "saved",
    [TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, TEXT.replace(" = [", "\t=[").replace("\n[", "\n  ["), TEXT.rstrip()],
)
def test_the_file_means_the_same_as_editors_save_it(saved):
    clean = settings.load()
    file.PATH.write_bytes(saved.encode())
    assert settings.load() == clean


def test_a_tables_rules_add_to_the_settings_and_variables_win_over_the_rest(monkeypatch):
    monkeypatch.setenv("CDCCTL_WAREHOUSE", "postgres")
    monkeypatch.setenv("CDCCTL_EXCLUDE_COLUMNS", "region")
    selection = Selection.of(loaded := settings.load(), [])
    assert loaded.warehouse == ["postgres"]
    treatments = [selection.treatment("public", "users", name) for name in ("id", "a.b", "email", "region", "new")]
    assert treatments == ["keep", "keep", "hash", "exclude", "exclude"]
    assert selection.treatment("public", "orders", "new") == "keep"
    assert selection.keeps_history("public", "users") and not selection.keeps_history("public", "orders")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("warehouse =", "warehous =", "Line 2 of cdcctl.toml: warehous is not a key. Did you mean warehouse?"),
        ("hash =", "hashed =", "Line 11 of cdcctl.toml: hashed is not a key of a table. Did you mean hash?"),
        ("history = true", "heal_max_gb = 3", "Line 13 .* Move it above"),
        ('"public.users"', "public.users", r'Line 9 .* Write \[table."public.users"\]'),
        ("history = true", 'history = "often"', "Line 13 of cdcctl.toml: history is not valid"),
        ('"iceberg"', '"lake"', "Line 2 .* one or more of"),
        ("'eu'\"", "'eu'", "not valid TOML.*line 12"),
        ("# The shop.", 'source = "postgresql://me:s3cr3t@db/app"', "Line 1 .* holds a secret.* source_password_file"),
        ("# The shop.", 'source = "host=db password = s3cr3t"', "holds a secret"),
        ("# The shop.", 'kafka_password = "s3cr3t"', "holds a secret.* CDCCTL_KAFKA_PASSWORD"),
        ("# The shop.", 'hash_key_file = "missing"', "Cannot read missing"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, said):
    file.PATH.write_text(TEXT.replace(old, new))
    with pytest.raises(UsageError) as raised:
        settings.load()
    told = f"{raised.value.message} {raised.value.fix}"
    assert re.search(said, told) and "s3cr3t" not in told


def test_the_schema_takes_the_file_and_no_unknown_key():
    schema = json.loads((ROOT / "docs/cdcctl.schema.json").read_text())
    jsonschema.validate(tomllib.loads(TEXT), schema)
    for wrong in (TEXT.replace("hash =", "hashed ="), f'kafka_password = "x"\n{TEXT}'):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(wrong), schema)


def test_an_edit_keeps_the_comments_and_a_new_key_goes_above_the_tables(tmp_path):
    (tmp_path / "jobs").mkdir()
    for name in "abc":
        (tmp_path / f"jobs/{name}.sql").touch()
    file_edits.set_lists({"exclude": ["audit", "old"], "tables": ["public.*"]})
    file_edits.remove_jobs(file.read(), [Path("jobs/b.sql")])
    file_edits.add_jobs(file.read(), [tmp_path / "jobs/a.sql", tmp_path / "other/c.sql"])
    assert (settings.load().exclude, settings.load().tables) == (["audit", "old"], ["public.*"])
    assert file.read().jobs == ["jobs/a.sql", "other/c.sql"]
    assert "# The shop." in file.PATH.read_text() and "# Too large." in file.PATH.read_text()


@given(st.data())
def test_overrides_become_lists_that_follow_the_same_tables(data):
    names = [(schema, table) for schema in "ab" for table in "xyz"]
    patterns = st.sampled_from(["a.*", "b.*", "x", "y", "a.z", "*"])
    overrides = st.lists(st.builds(Override, pattern=patterns, follow=st.booleans()), max_size=3)
    lists = {name: data.draw(st.lists(patterns, max_size=2)) for name in ("tables", "exclude")}
    selection = Selection(**lists, overrides=data.draw(overrides))
    plain = selection.without_overrides(names)
    assert not plain.overrides and [plain.follows(*n) for n in names] == [selection.follows(*n) for n in names]
