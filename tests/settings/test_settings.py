import pytest

from cdcctl import settings
from cdcctl.errors import UsageError

TEXT = "# mine\nOTHER_PROGRAM=1\nCDCCTL_SOURCE=postgresql://me:pä$s${x}@db/app\nexport CDCCTL_TABLES='a.*, \"b,c\"'\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_env_files_as_people_save_them(folder, encoding, newline):
    (folder / ".env").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    loaded = settings.load()
    assert loaded.source.get_secret_value() == "postgresql://me:pä$s${x}@db/app"
    assert loaded.tables == ["a.*", '"b,c"']


@pytest.mark.parametrize("text", ["SELECT '£'", "é", "ß=1", "'—'", "中"])
def test_short_text_is_not_taken_for_another_encoding(text):
    assert settings.decode(text.encode(), "The query") == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", [TEXT, "CDCCTL_TABLES=ä"])
def test_a_file_in_another_encoding_is_named(folder, encoding, text):
    (folder / ".env").write_bytes(text.encode(encoding))
    with pytest.raises(UsageError, match=r"^\.env is not UTF-8") as raised:
        settings.load()
    assert "Save it as UTF-8" in raised.value.fix


def test_flags_then_variables_then_the_file(folder, monkeypatch):
    (folder / ".env").write_text("CDCCTL_TOPIC_PREFIX=file\nCDCCTL_PUBLICATION=file\nCDCCTL_TABLES=file")
    monkeypatch.setenv("CDCCTL_PUBLICATION", "variable")
    monkeypatch.setenv("CDCCTL_TABLES", "variable")
    loaded = settings.load({"tables": ["flag"], "publication": None})
    assert (loaded.topic_prefix, loaded.publication, loaded.tables) == ("file", "variable", ["flag"])
    assert loaded.model_fields_set == {"topic_prefix", "publication", "tables"}


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("CDCCTL_TOPIC_PREFX=a", "Did you mean CDCCTL_TOPIC_PREFIX?"),
        ("CDCCTL_KAFKA_PORT=99999", "CDCCTL_KAFKA_PORT is not valid"),
        ("CDCCTL_RETENTION_DAYS=nan", "CDCCTL_RETENTION_DAYS is not valid"),
        ("CDCCTL_TOPIC_PREFIX=a b", "CDCCTL_TOPIC_PREFIX is not valid"),
        ("\n\nCDCCTL_SOURCE='open", "Line 3 of .env"),
    ],
)
def test_a_bad_line_is_named(folder, line, told):
    (folder / ".env").write_text(line)
    with pytest.raises(UsageError) as raised:
        settings.load()
    assert told in f"{raised.value.message} {raised.value.fix}"
