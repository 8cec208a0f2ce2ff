"""Reading a Python job's files, and what its API makes of values."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from cdcctl.errors import UsageError
from cdcctl.jobs import job_control
from cdcctl.jobs.programs import code_folders, program_files
from cdcctl.streams import Change, values


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(**texts):
        for name, text in texts.items():
            path = tmp_path / f"{name.replace('_in_', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return job_control.read([tmp_path / f"{next(iter(texts))}.py"])[0]

    monkeypatch.chdir(tmp_path)
    return read


def block(text):
    return "# /// script\n" + "".join(f"# {line}\n" for line in text.splitlines()) + "# ///\n"


def test_a_job_takes_along_what_it_imports_and_no_more(read):
    job = read(queue="import a, json\nfrom lib import b", a="", lib_in_b="from . import c", lib_in_c="", other="").job
    assert sorted(job.program.files) == ["a.py", "lib/b.py", "lib/c.py", "queue.py"]
    assert "cdcctl-job/queue.py" not in code_folders.files(job.program, {})


def test_only_the_variables_that_it_asks_for_are_taken_and_as_secrets(read, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hush-hush")
    draft = read(job=block('[tool.cdcctl]\nvariables = ["SHOP_*"]'))
    assert draft.secrets == {"SHOP_KEY": "hush-hush"}
    assert "hush-hush" not in draft.job.model_dump_json() + repr(draft)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x = 1\ndef build(:", "job.py, line 2: invalid syntax"),
        (block("dependencies = [boto3]"), "is not TOML.*line 2"),
        (block("[tool.cdcctl]\nservice = {}"), "tool.cdcctl.service in its"),
        (block('[tool.cdcctl]\nfiles = ["*.json"]'), r"no file in its folder matches \*.json"),
        (block('[tool.cdcctl.commands]\nup = "../up.py"'), "is outside its folder"),
        (block('[tool.cdcctl.services]\nfeed = { file = "feed.py" }'), "Cannot read .*feed.py"),
        ("#" * (program_files.MOST_BYTES + 1), "its files are over 500,000 bytes"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_wrong_file_is_refused_with_the_cause(read, text, said):
    with pytest.raises(UsageError, match=said):
        read(job=text)


def test_a_change_has_pythons_types_and_a_position_that_rises():
    kinds = {"n": "numeric", "at": "timestamptz", "days": "date"}
    change = values.read_change(
        kinds, '[null, ["1.10", "2030-01-02 03:04:05+00", ["2030-01-02", "infinity"]], 1, 9, 5]'
    )
    assert change.after == {
        "n": Decimal("1.10"),
        "at": datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
        "days": [date(2030, 1, 2), "infinity"],
    }
    later = [values.read_change({}, f"[null, null, {place}]").position for place in ("1, 9, 6", "1, 10, 0", "2, 0, 0")]
    assert change.position < later[0] < later[1] < later[2] < 10**38


def test_a_changed_key_deletes_the_former_row_and_an_equal_number_is_the_same_key():
    columns = [values.ResultColumn.of("n", "numeric")]

    def messages(before, after):
        return values.result_messages(columns, ["n"], Change({"n": Decimal(before)}, {"n": Decimal(after)}))

    assert messages("10", "1.50") == [(b'{"n":"10"}', None), (b'{"n":"1.5"}', b'{"n":"1.50"}')]
    assert messages("1.5", "1.50") == [(b'{"n":"1.5"}', b'{"n":"1.50"}')]


@pytest.mark.parametrize(
    ("sql_type", "value"),
    [("numeric", 0.1), ("integer", 1 << 31), ("bigint", True), ("timestamptz", datetime(2030, 1, 1)), ("text", 1)],
)
def test_a_value_of_another_type_is_not_bent_into_the_result(sql_type, value):
    with pytest.raises(TypeError, match=f"column x is {sql_type}"):
        values.result_messages([values.ResultColumn.of("x", sql_type)], [], {"x": value})
