import tomllib

import pytest

from cdcctl.errors import UsageError
from cdcctl.warehouses.iceberg import catalog_config, library
from tests.support.command import ROOT


def test_the_extra_is_what_is_fetched_without_it():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["iceberg"] == [library.REQUIREMENT]


def test_a_catalog_comes_from_pyicebergs_file_and_variables_and_is_remembered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))
    (tmp_path / ".pyiceberg.yaml").write_text("catalog:\n  lake:\n    uri: sqlite:///lake.db\n    warehouse: files\n")
    (tmp_path / ".env").write_text("PYICEBERG_CATALOG__LAKE__S3__ACCESS_KEY_ID='a b'\r\n")
    known = catalog_config.resolve("lake", {})
    assert known == {
        "name": "lake",
        "uri": f"sqlite:///{tmp_path}/lake.db",
        "warehouse": f"{tmp_path}/files",
        "s3.access-key-id": "a b",
    }
    (tmp_path / ".pyiceberg.yaml").unlink()
    (tmp_path / ".env").unlink()
    assert catalog_config.resolve("lake", known) == known
    with pytest.raises(UsageError, match="no catalog named pond"):
        catalog_config.resolve("pond", known)
