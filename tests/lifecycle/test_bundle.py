"""`bundle`, `backup` and `restore`, as far as they need no cluster."""

import stat
import subprocess
import sys
import zipfile

import pytest

from cdcctl.folder.home import Home
from cdcctl.lifecycle import plans, startup
from cdcctl.settings import validated
from tests.support import postgres
from tests.support.command import Cdcctl
from tests.support.releases import RELEASES, checked_out

PASSPHRASE = {"CDCCTL_BACKUP_PASSPHRASE": "correct horse, é"}


@pytest.fixture(scope="module")
def server():
    with postgres.server() as started:
        yield started


@pytest.fixture
def settings(server):
    """Nothing listens at the clusters' addresses."""
    nowhere = f"127.0.0.1:{postgres.free_port()}"
    urls = {"registry_url": f"http://{nowhere}", "connect_url": f"http://{nowhere}", "kafka_servers": nowhere}
    return urls | {"topic_prefix": "shop", "source": server.url(), "kafka_user": "me", "kafka_password": "hunter2"}


def variables(settings):
    return {f"CDCCTL_{name.upper()}": value for name, value in settings.items()}


def test_without_settings_a_bundle_has_all_but_the_secrets(cdcctl):
    assert cdcctl.json("bundle", "out")["parts"] == ["connect", "flink", "kafka", "monitoring", "systemd"]
    out = cdcctl.folder / "out"
    wanted = ["connect/plugins/cdcctl/cdcctl-connect.jar", "connect/plugins/cdcctl/debezium-connector-postgres-*"]
    wanted += ["flink/lib/flink-sql-connector-kafka-*", "connect/Containerfile", "flink/Containerfile"]
    wanted += ["monitoring/alerts.yml", "monitoring/dashboard.json", "systemd/cdcctl-cdc.service"]
    assert not [pattern for pattern in wanted if not list(out.glob(pattern))]
    with zipfile.ZipFile(out / "flink/lib/cdcctl-flink.jar") as jar:
        assert "cdcctl/flink/TableFactory.class" in jar.namelist()
        assert not [name for name in jar.namelist() if "Yarn" in name]
    assert not cdcctl.home.exists()


def test_secrets_are_private_apart_and_the_same_each_time(cdcctl, settings):
    cdcctl.run("bundle", "out", **variables(settings))
    out = cdcctl.folder / "out"
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.suffix != ".jar"}
    telling = {path for path, text in files.items() if b"hunter2" in text or postgres.PASSWORD.encode() in text}
    assert {path.parent for path in telling} == {out / "secrets/connect/shop"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in [*telling, out / "secrets"]} == {0o600, 0o700}
    cdcctl.run("bundle", "out", **variables(settings))
    assert {path: path.read_bytes() for path in files} == files


def test_a_folder_of_other_things_is_left_alone(cdcctl):
    (cdcctl.folder / "connect").mkdir()
    assert "is no bundle" in cdcctl.fails("bundle", ".", code=2)
    assert [path.name for path in cdcctl.folder.iterdir()] == ["connect"]


def test_clusters_that_do_not_answer_are_all_named(cdcctl, settings):
    told = cdcctl.fails("up", "--runtime", "external", code=3, **variables(settings))
    assert all(name in told for name in ("CDCCTL_KAFKA_SERVERS", "CDCCTL_REGISTRY_URL", "CDCCTL_CONNECT_URL"))
    assert not cdcctl.home.exists()
    assert "--source" in cdcctl.fails("up", "--runtime", "external", code=2, **variables(settings | {"source": ""}))


def test_a_restored_folder_has_the_state_and_not_the_lease(cdcctl, settings, server, tmp_path_factory):
    home = Home(cdcctl.home)
    home.create()
    pipeline = startup._remember(plans.make(validated(settings | {"runtime": "external", "home": home.path})))
    (home.warehouse / "cdcctl.duckdb").write_bytes(b"rows of the shop")
    assert "hunter2" not in home.config.path.read_text()
    assert "CDCCTL_BACKUP_PASSPHRASE" in cdcctl.fails("backup", "shop.zip", code=2)
    backup = cdcctl.json("backup", "shop.zip", **PASSPHRASE)["file"]
    with zipfile.ZipFile(backup) as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    assert all(content.startswith(b"age-encryption.org/v1\n") for content in contents)
    assert not [secret for secret in (b"hunter2", b"rows of the shop") if secret in b"".join(contents)]
    assert stat.S_IMODE((cdcctl.folder / "shop.zip").stat().st_mode) == 0o600
    assert "--yes" in cdcctl.fails("backup", "shop.zip", code=2)
    assert "is not empty" in cdcctl.fails("restore", backup, code=2)

    elsewhere = Cdcctl(tmp_path_factory.mktemp("elsewhere"))
    (elsewhere.folder / "cut.zip").write_bytes((cdcctl.folder / "shop.zip").read_bytes()[:-30])
    assert "is damaged" in elsewhere.fails("restore", "cut.zip", code=2)
    assert "does not open" in elsewhere.fails("restore", backup, code=2, CDCCTL_BACKUP_PASSPHRASE="a guess")
    assert [path.name for path in elsewhere.folder.iterdir()] == ["cut.zip"]
    elsewhere.run("restore", backup, **PASSPHRASE)
    assert (elsewhere.pipeline.home.secrets.read(), elsewhere.pipeline.home.slot) == (
        pipeline.home.secrets.read(),
        pipeline.home.slot,
    )
    assert (elsewhere.home / "warehouse/cdcctl.duckdb").read_bytes() == b"rows of the shop"
    assert stat.S_IMODE(elsewhere.home.stat().st_mode) == 0o700

    server.sql(f"SELECT pg_create_logical_replication_slot('{pipeline.home.slot}', 'pgoutput')")
    assert "--take-over" in elsewhere.fails("destroy", "--yes", code=1)
    assert "and nothing else" in elsewhere.run("destroy", "--yes", "--force").stdout
    assert server.sql("SELECT slot_name FROM pg_replication_slots") == [(pipeline.home.slot,)]


def test_a_backup_that_the_last_release_wrote_restores(cdcctl, settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    released = Cdcctl(folder, PYTHONPATH=str(checked_out(RELEASES[-1], folder / "release") / "src"))
    remember = (
        "from cdcctl import settings; from cdcctl.operations import planning, starting; "
        "plan = planning.make(settings.load({'runtime': 'external'})); plan.home.create(); starting._remember(plan)"
    )
    environment = released.environment | variables(settings)
    subprocess.run([sys.executable, "-c", remember], cwd=folder, env=environment, check=True)
    (released.home / "warehouse/cdcctl.duckdb").write_bytes(b"rows")
    cdcctl.run("restore", released.json("backup", "shop.zip")["file"])
    assert cdcctl.pipeline.home.secrets.read().hashing == released.pipeline.home.secrets.read().hashing
    assert (cdcctl.home / "warehouse/cdcctl.duckdb").read_bytes() == b"rows"
