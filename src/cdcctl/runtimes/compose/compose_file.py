"""Turns the services' descriptions into a Compose file."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cdcctl.runtimes.compose import site as inside
from cdcctl.runtimes.compose.compose_engine import Engine
from cdcctl.runtimes.compose.site import ComposeSite
from cdcctl.runtimes.monitors import MONITORS
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.services import DEPENDS_ON, ENVIRONMENT, FLINK, INITDB_OPTIONS, KINDS, SERVERS, Launch
from cdcctl.value import digest

Section = dict[str, Any]
_REACH_THE_HOST = ("connect", *FLINK, "relay")
_POSTGRES_LIMIT_MB = 1024
_MONITOR_LIMIT_MB = 1024
_JVM_OWN_MB = 768
_HEADER = "# `cdcctl up` rewrites this file. Your changes go in compose.cdcctl.yaml, beside the pipeline's folder.\n"


@dataclass(frozen=True)
class Description:
    compose: Section
    # What the containers read from their conf folders.
    files: dict[Path, str | bytes]

    def text(self) -> str:
        return _HEADER + yaml.safe_dump(_literal(self.compose), sort_keys=False, allow_unicode=True, width=1000)


def describe(site: ComposeSite, engine: Engine, project: str, names: Collection[str]) -> Description:
    compose: Section = {"name": project, "services": {}, "volumes": {name: {} for name in names}}
    files: dict[Path, str | bytes] = {}
    for name in names:
        site.named_packages.clear()
        launch = KINDS[name].launch(site)
        files |= {site.home.conf(name) / file: text for file, text in launch.files.items()}
        own = (
            _postgres(site, name, launch)
            if name in SERVERS
            else (_monitor if name in MONITORS else _java)(site, engine, name, launch)
        )
        compose["services"][name] = own | _common(site, engine, name, launch, names)
    for name in (name for name in names if name in SERVERS):
        password = site.home.conf(name) / "password"
        files[password] = site.home.server_password(name)
        compose.setdefault("secrets", {})[f"{name}-password"] = {"file": str(password)}
    if "relay" in names:
        files[site.home.conf("tunnel") / str(site.ports["metrics"])] = "127.0.0.1"
    return Description(compose, files)


def _common(site: ComposeSite, engine: Engine, name: str, launch: Launch, names: Collection[str]) -> Section:
    kind = KINDS[name]
    section: Section = {
        "init": True,
        # Not after a reboot, when there would be no loader and no keeper.
        "restart": "on-failure",
        "stop_signal": f"SIG{kind.stop_signal}",
        "stop_grace_period": "30s",
        "logging": {"driver": "json-file", "options": {"max-size": "10m", "max-file": "3"}},
        # The files are private to their owner, so no other user or label could read them.
        "security_opt": ["no-new-privileges:true", *(["label=disable"] if engine.selinux else [])],
        # Makes a changed file a changed container.
        "labels": {"cdcctl.files": f"sha256-{digest(launch.files)}"},
    }
    if engine.remaps_users:
        section["userns_mode"] = "host"
    if DEPENDS_ON.get(name) in names:
        # Each waits for the other by itself, so they start side by side once its name resolves.
        section["depends_on"] = {DEPENDS_ON[name]: {"condition": "service_started"}}
    if kind.ports:
        port = site.ports[kind.ports[0]]
        section["ports"] = [f"127.0.0.1:{port}:{port}"]
    # The monitors' images may have no shell to probe with. The keeper probes every service anyway.
    if kind.ports and name not in MONITORS:
        section["healthcheck"] = {
            "test": ["CMD", *_probe(name, port)],
            "interval": "10s",
            "timeout": "5s",
            "retries": 3,
            "start_period": "180s",
        }
    return section


def _probe(name: str, port: int) -> list[str]:
    if name in SERVERS:
        return ["pg_isready", "--host=127.0.0.1", f"--port={port}", "--username=postgres"]
    # The Java image has neither curl nor wget.
    steps = [f"exec 3<>/dev/tcp/127.0.0.1/{port}"]
    # It has no login, and a service that asks for one is up.
    if (path := KINDS[name].health_path) and KINDS[name].scheme == "http":
        request = rf"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n"
        steps += [f"printf '{request}' >&3", "read -r _ status _ <&3", "[[ $status == 401* ]]"]
    return ["bash", "-c", " && ".join(steps)]


def _postgres(site: ComposeSite, name: str, launch: Launch) -> Section:
    return {
        "image": site.settings.postgres_image,
        # The image's entrypoint sets the database up through this socket.
        "command": [*launch.command, "-c", "unix_socket_directories=/var/run/postgresql"],
        "environment": {
            "PGDATA": site.data(name),
            "POSTGRES_INITDB_ARGS": shlex.join(INITDB_OPTIONS),
            "POSTGRES_PASSWORD_FILE": f"/run/secrets/{name}-password",
            **launch.environment,
        },
        "secrets": [f"{name}-password"],
        "volumes": [f"{name}:{inside.POSTGRES_VOLUME}"],
        "shm_size": "256m",
        "mem_limit": f"{_POSTGRES_LIMIT_MB}m",
    }


def _monitor(site: ComposeSite, engine: Engine, name: str, launch: Launch) -> Section:
    return {
        "image": getattr(site.settings, f"{name}_image"),
        "entrypoint": launch.command[:1],
        "command": launch.command[1:],
        "working_dir": site.conf(name),
        "environment": launch.environment,
        "user": _owner(engine),
        "volumes": [f"{name}:{inside.MONITOR_VOLUMES[name]}", _mount(site.home.conf(name), site.conf(name))],
        "mem_limit": f"{_MONITOR_LIMIT_MB}m",
    }


def _owner(engine: Engine) -> str:
    """Whoever owns the pipeline's folder, as a container sees it."""
    return "0:0" if engine.root_is_user else f"{os.getuid()}:{os.getgid()}"


def _java(site: ComposeSite, engine: Engine, name: str, launch: Launch) -> Section:
    command, mounts = launch.command, [_mount(site.home.conf(name), site.conf(name))]
    tunnelled = site.ipv6_source() if name in _REACH_THE_HOST else None
    if name in _REACH_THE_HOST:
        way = f"{inside.TUNNEL},host.docker.internal" if engine.virtual else inside.TUNNEL
        way += f",{site.ports['tunnel']}" if engine.virtual and tunnelled else ""
        agent = f"-javaagent:{site.package('tunnel-plugin')}/cdcctl/cdcctl-tunnel.jar={way}"
        command = [*command, way] if name == "relay" else [command[0], agent, *command[1:]]
        mounts.append(_mount(site.home.conf("tunnel"), inside.TUNNEL))
    if name in FLINK:
        mounts.append(_mount(site.home.data("checkpoints"), inside.CHECKPOINTS, read_only=False))
    if name == "flink-taskmanager":
        # Empty until the first Python job, which then needs no restart.
        mounts.append(_mount(PythonEnvironments(site.settings).folder, inside.PYTHON))
    mounts += [_mount(source, target) for target, source in site.named_packages.items()]
    heap_mb = next(int(found[1]) for part in command if (found := re.fullmatch(r"-Xmx(\d+)m", part)))
    if launch.prepare:
        prepare = f"[ -e {shlex.quote(launch.prepared)} ] || {shlex.join(launch.prepare)}"
        command = ["sh", "-c", f"{prepare} && exec {shlex.join(command)}"]
    return {
        "image": site.settings.java_image,
        "command": command,
        "working_dir": site.conf(name),
        "environment": ENVIRONMENT | launch.environment,
        "user": _owner(engine),
        "volumes": [f"{name}:{inside.JAVA_VOLUME}", *mounts],
        # By default, a JVM's buffers outside the heap may grow as large as the heap.
        "mem_limit": f"{2 * heap_mb + _JVM_OWN_MB}m",
    } | ({"extra_hosts": [f"{tunnelled}:127.0.0.1"]} if tunnelled and ":" not in tunnelled else {})


def _mount(source: Path, target: str, *, read_only: bool = True) -> Section:
    """In the long form, where a colon in a path is text."""
    bind = {"create_host_path": False}
    return {"type": "bind", "source": str(source), "target": target, "read_only": read_only, "bind": bind}


def _literal(value: Any) -> Any:
    """Compose would take a $ for a variable."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
