import plistlib
import shutil
import subprocess

import pytest

from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.lifecycle import autostart


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / '100% "my" $shop'
    made = Home(folder / ".cdcctl")
    made.create()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CDCCTL_SOURCE_PASSWORD", "hunter2")
    return made


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_takes_the_unit(home, tmp_path):
    (unit := tmp_path / "cdcctl.service").write_text(text := autostart.Systemd(home).text())
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert "cdcctl.service" not in checked.stderr
    assert "up --foreground\n" in text
    assert "hunter2" not in text


def test_launchds_job_is_started_again_unless_it_was_stopped(home):
    job = plistlib.loads(autostart.Launchd(home).text().encode())
    assert job["KeepAlive"] == {"SuccessfulExit": False}
    assert job["WorkingDirectory"] == str(home.path.parent)
    assert job["EnvironmentVariables"]["CDCCTL_HOME"] == str(home.path)


def test_a_unit_that_cannot_be_enabled_is_not_left_behind(home, tmp_path, monkeypatch):
    monkeypatch.setattr(autostart.Systemd, "path", tmp_path / "units/cdcctl.service")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CdcctlError, match="no systemd"):
        autostart.Systemd(home).install()
    assert not list((tmp_path / "units").iterdir())


def test_a_pipeline_is_watched_while_up_stays_in_the_foreground(home):
    with autostart.watch_lock(home):
        assert autostart.is_watched(home)
    assert not autostart.is_watched(home)
