"""Runs a command beside a Docker engine: `python -m tests.runtimes.compose.containers.engine COMMAND...`.

If no engine answers, Debian's is started with stand-in images, in network, mount and process namespaces that end with
the command. That needs root.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import cache_folder
from cdcctl.runtimes.local.runtime import LocalRuntime
from cdcctl.runtimes.services import KINDS
from cdcctl.settings import Settings
from tests.runtimes.compose.containers import stand_ins
from tests.support.command import eventually

_CACHE = cache_folder(Settings())
_TOOLS = _CACHE / "test-engine"
_INSTALLED = {"iptables": "iptables", "ip": "iproute2"}
_NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]


def _answers():
    return shutil.which("docker") and not subprocess.run(["docker", "version"], capture_output=True).returncode


def _fetch():
    """All that is needed in the namespaces, which reach no network. Returns Compose's program."""
    missing = [package for program, package in _INSTALLED.items() if not shutil.which(program)]
    if missing or not _TOOLS.exists():
        programs.run(["apt-get", "update"], "list Debian's packages")
    if missing:
        programs.run(["apt-get", "install", "-y", *missing], "install the network's tools")
    if not _TOOLS.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
            download = ["apt-get", "download", "docker.io", "containerd", "runc", "tini", "libdevmapper1.02.1"]
            programs.run(download, "download an engine", cwd=scratch)
            for package in Path(scratch).glob("*.deb"):
                programs.run(["dpkg", "-x", str(package), f"{scratch}/root"], "unpack the engine")
            Path(scratch, "root").rename(_TOOLS)
    LocalRuntime(Home(Path("unused")), Settings()).fetch(KINDS, Progress())
    programs.prometheus(Settings(), Progress())
    fix = "Start a Docker engine that has Compose, and run this again."
    return programs.from_conda("docker-compose", 5, _CACHE, Settings(), Progress(), fix) / "bin" / "docker-compose"


def _outside(command):
    if os.geteuid() or not shutil.which("apt-get"):
        sys.exit("No Docker engine answers. Start one; or run this as root on Debian, to have one set up.")
    compose = _fetch()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="cdcctl-engine-") as scratch:
        (Path(scratch) / "cli-plugins").mkdir()
        (Path(scratch) / "cli-plugins" / "docker-compose").symlink_to(compose)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("DOCKER_")} | {
            "PATH": f"{os.environ['PATH']}:{_TOOLS}/usr/bin:{_TOOLS}/usr/sbin",
            "DOCKER_CONFIG": scratch,
            "DOCKER_HOST": "unix:///run/test-engine.sock",
            "TEST_IMAGES": json.dumps(stand_ins.IMAGES),
        }
        inside = [_TOOLS / "usr/bin/tini-static", "--", sys.executable, "-m", __spec__.name, "--inside", scratch]
        namespaces = subprocess.Popen([*_NAMESPACES, *inside, *command], env=environment)
        try:
            return namespaces.wait()
        finally:
            namespaces.kill()
            namespaces.wait()
            eventually(lambda: _remove_cgroups(Path(scratch).name), 30)


def _remove_cgroups(name):
    """Whether they are gone, which they can be only once all their processes are."""
    tops = [*Path("/sys/fs/cgroup").glob(name), *Path("/sys/fs/cgroup").glob(f"*/{name}")]
    for top in tops:
        for folder, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
    return not any(top.exists() for top in tops)


def _inside(scratch, command):
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    config = {
        "hosts": [os.environ["DOCKER_HOST"]],
        "data-root": f"{scratch}/data",
        "deprecated-key-path": f"{scratch}/key.json",
        "cgroup-parent": f"/{scratch.name}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        "init-path": str(_TOOLS / "usr/bin/tini-static"),
    }
    (scratch / "daemon.json").write_text(json.dumps(config))
    libraries = ":".join(str(path.parent) for path in _TOOLS.rglob("libdevmapper*"))
    with (scratch / "log").open("w") as log:
        engine = subprocess.Popen(
            ["dockerd", "--config-file", scratch / "daemon.json"],
            env=os.environ | {"LD_LIBRARY_PATH": libraries},
            stdout=log,
            stderr=log,
        )
    eventually(lambda: engine.poll() is not None or _answers())
    if engine.returncode is not None:
        sys.exit(f"The engine did not start:\n{(scratch / 'log').read_text()[-3000:]}")
    stand_ins.make_java()
    stand_ins.make_postgres()
    stand_ins.make_prometheus()
    return subprocess.run(command, check=False).returncode


def main(arguments):
    if arguments[0] == "--inside":
        return _inside(Path(arguments[1]), arguments[2:])
    return subprocess.run(arguments, check=False).returncode if _answers() else _outside(arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
