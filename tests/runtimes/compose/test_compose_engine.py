"""What users are told of an engine that cannot run a pipeline. A script stands in for `docker`."""

import json
import shlex

import pytest

from cdcctl.runtimes.compose import compose_engine

INFO = {"OSType": "linux", "OperatingSystem": "Debian", "MemTotal": 8 << 30, "KernelVersion": "6.1.0"}
DENIED = "permission denied while trying to connect to the Docker daemon socket at unix:///var/run/docker.sock"
STOPPED = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
STOPPED_NEWER = "failed to connect to the docker API at unix:///var/run/docker.sock; check if the path is correct"


def says(text):
    return f"echo {shlex.quote(text)}"


def refuses(text):
    return f"{says(text)} >&2; exit 1"


def info(**changes):
    return says(json.dumps(INFO | changes))


def docker_in(folder, **changes):
    """A PATH whose `docker` runs the given line for each of its commands."""
    usual = {"context": says("unix:///run/docker.sock"), "version": ":", "info": info(), "compose": says("2.39.1")}
    cases = "".join(f"{command}) {line};;\n" for command, line in (usual | changes).items())
    (folder / "docker").write_text(f"#!/bin/sh\ncase $1 in\n{cases}esac\n")
    (folder / "docker").chmod(0o755)
    return str(folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": refuses(STOPPED)}, "is not running"),
        ({"version": refuses(STOPPED_NEWER)}, "is not running"),
        ({"version": refuses(DENIED)}, "no permission"),
        ({"compose": refuses("docker: unknown command: docker compose")}, "no `compose` command"),
        ({"compose": says("v2.3.3")}, "v2.3.3 is too old"),
        ({"context": says("ssh://me@build.invalid")}, "on another machine"),
        ({"info": info(OSType="windows")}, "Linux containers"),
    ],
)
def test_an_unfit_engine_is_explained_and_is_not_the_default(tmp_path, monkeypatch, changes, cause):
    monkeypatch.setenv("PATH", docker_in(tmp_path, **changes))
    with pytest.raises(compose_engine.CdcctlError, match=cause) as raised:
        compose_engine.find()
    assert "--runtime local" in raised.value.fix
    assert compose_engine.default_runtime() == "local"


@pytest.mark.parametrize(
    ("changes", "root_is_user", "virtual"),
    [
        ({}, False, False),
        ({"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}, True, False),
        ({"OperatingSystem": "Docker Desktop"}, True, True),
        ({"OperatingSystem": "Docker Desktop", "KernelVersion": "6.6.87.2-microsoft-standard-WSL2"}, False, True),
    ],
)
def test_kinds_of_engine_are_told_apart(tmp_path, monkeypatch, changes, root_is_user, virtual):
    monkeypatch.setenv("PATH", docker_in(tmp_path, info=info(**changes)))
    monkeypatch.setattr("sys.platform", "linux")
    engine = compose_engine.find()
    assert (engine.root_is_user, engine.virtual) == (root_is_user, virtual)


def test_a_failed_up_leaves_the_runtime_open_to_choose(cdcctl, tmp_path):
    said = cdcctl.fails("up", "--runtime", "compose", code=3, PATH=str(tmp_path))
    assert "Docker is not installed" in said and "--runtime local" in said
    assert cdcctl.json("up", "--dry-run", PATH=str(tmp_path))["runtime"] == "local"


def test_an_engine_that_answers_is_the_default_and_must_have_the_memory(cdcctl, tmp_path):
    said = cdcctl.fails("up", code=1, PATH=docker_in(tmp_path, info=info(MemTotal=1 << 30)))
    assert "Docker has too little memory" in said and "1024 MB" in said and "--runtime local" in said


def test_compose_needs_config_or_dashes(cdcctl):
    assert "compose -- ps" in cdcctl.fails("compose", "ps", code=2)
