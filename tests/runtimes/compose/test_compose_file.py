"""The rendered Compose file, with no engine."""

import os
import shlex
import socket
import subprocess
import sys

import pytest
import yaml

from cdcctl.folder.home import Home
from cdcctl.runtimes import ports
from cdcctl.runtimes.compose import compose_file
from cdcctl.runtimes.compose.compose_engine import Engine
from cdcctl.runtimes.compose.runtime import CONTAINERS, ComposeRuntime
from cdcctl.runtimes.monitors import MONITORS
from cdcctl.runtimes.services import KINDS
from cdcctl.settings import Settings

ENGINES = {
    "usual": Engine(8000),
    "rootless": Engine(8000, root_is_user=True),
    "desktop": Engine(8000, root_is_user=True, virtual=True),
    "hardened": Engine(8000, remaps_users=True, selinux=True),
}


def site_in(folder, **chosen_ports):
    home = Home(folder / "a $HOME: it's ${odd}" / ".cdcctl")
    home.create()
    with home.editing() as config:
        config.demo, config.ports = True, ports.USUAL | chosen_ports
    return ComposeRuntime(home, Settings(cache=folder / "cache")).site


@pytest.fixture
def site(tmp_path):
    return site_in(tmp_path)


def describe(site, engine="usual", names=CONTAINERS):
    return compose_file.describe(site, ENGINES[engine], "cdcctl-test", names)


def services(site, engine="usual"):
    return yaml.safe_load(describe(site, engine).text())["services"]


def check_against_specification(*paths):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", *paths]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_every_engines_file_meets_the_compose_specification(site, tmp_path):
    texts = {engine: describe(site, engine).text() for engine in ENGINES}
    texts["own-source"] = describe(site, names=["kafka", "registry", "connect"]).text()
    for name, text in texts.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    checked = check_against_specification(*tmp_path.glob("*.yaml"))
    assert checked.returncode == 0, checked.stdout + checked.stderr

    (tmp_path / "wrong.yaml").write_text(texts["usual"].replace("mem_limit", "memory_limit"))
    assert "memory_limit" in check_against_specification(tmp_path / "wrong.yaml").stdout


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_runs_its_services_one_description(site, name):
    launch, description = KINDS[name].launch(site), describe(site)
    service = description.compose["services"][name]
    command = shlex.split(service["command"][2]) if launch.prepare else service["command"]
    command = [*service["entrypoint"], *command] if name in MONITORS else command
    given = iter(command)
    assert all(part in given for part in [*launch.prepare, *launch.command])
    assert launch.environment.items() <= service["environment"].items()
    assert all(description.files[site.home.conf(name) / file] == text for file, text in launch.files.items())


def test_ports_are_on_loopback_and_only_checkpoints_can_be_written(site):
    found = services(site).values()
    assert {port.split(":")[0] for service in found for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for service in found for mount in service["volumes"] if isinstance(mount, dict)]
    assert {mount["target"] for mount in mounts if not mount["read_only"]} == {site.data("checkpoints")}


def test_a_folders_name_stays_text(site):
    source = services(site)["kafka"]["volumes"][1]["source"]
    assert source.endswith("/a $$HOME: it's $${odd}/.cdcctl/conf/kafka")


def test_the_password_is_in_a_file_only(site):
    description, password = describe(site), site.home.secrets.read().demo_password
    assert not [each for each in (password, *site.logins.passwords()) if each in description.text()]
    (holder,) = (str(path) for path, text in description.files.items() if password in str(text))
    assert holder in [secret["file"] for secret in description.compose["secrets"].values()]


@pytest.mark.parametrize(("engine", "user"), [("usual", "1234:56"), ("rootless", "0:0")])
def test_containers_run_as_whoever_owns_the_files(site, monkeypatch, engine, user):
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    monkeypatch.setattr(os, "getgid", lambda: 56)
    assert {service["user"] for name, service in services(site, engine).items() if "postgres" not in name} == {user}


def test_kafkas_two_listeners_never_share_a_port(tmp_path):
    site = site_in(tmp_path, kafka=19092)
    assert len({listener.bind for listener in site.kafka_listeners().values()}) == 2
    assert site.kafka_listeners()["HOST"].advertised == "127.0.0.1:19092"


@pytest.mark.parametrize(
    ("host", "port", "reached", "routes"),
    [
        ("127.0.0.1", "5432", "postgres", {}),
        ("192.0.2.1", "6000", "192.0.2.1", {}),
        ("localhost", "6000", "localhost", {"6000": "localhost"}),
        ("::1", "6000", "127.0.0.1", {"6000": "::1"}),
    ],
)
def test_only_a_source_on_the_hosts_loopback_gets_a_route(site, host, port, reached, routes):
    assert site.source_address(host, port) == (reached, port)
    assert {path.name: path.read_text() for path in site.home.conf("tunnel").glob("*")} == routes


@pytest.mark.parametrize("engine", ["usual", "desktop"])
def test_a_source_with_only_ipv6_is_reached_through_the_tunnel_under_its_own_name(site, engine, monkeypatch):
    host = f"{engine}.example.test"
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(socket.AF_INET6, 0, 0, "", ("2001:db8::1", 0))])
    site.home.secrets.save(site.home.secrets.load().model_copy(update={"source": {"host": host}}))
    assert site.source_address(host, "6543") == (host, "6543")
    assert (site.home.conf("tunnel") / "6543").read_text() == host
    connect = services(site, engine)["connect"]
    assert connect["extra_hosts"] == [f"{host}:127.0.0.1"]
    assert connect["command"][1].endswith(f",{site.ports['tunnel']}") == (engine == "desktop")
