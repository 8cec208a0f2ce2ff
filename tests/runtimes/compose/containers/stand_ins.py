"""Stand-ins for the base images, for an engine that can pull none.

They are made of this machine's own programs, and hold little more than what cdcctl assumes of the real images.
"""

import io
import re
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.settings import Settings

IMAGES = {
    "CDCCTL_JAVA_IMAGE": "stand-in.invalid/java:1",
    "CDCCTL_POSTGRES_IMAGE": "stand-in.invalid/postgres:1",
    "CDCCTL_PROMETHEUS_IMAGE": "stand-in.invalid/prometheus:1",
    # There is no Grafana to make one of, so its pull fails.
    "CDCCTL_GRAFANA_IMAGE": "127.0.0.1:1/grafana:1",
}
_PATH = "/usr/local/bin:/usr/bin:/bin"
# RocksDB and the codecs bring native code, which needs these.
_LOADED_LATER = (
    "libstdc++.so.6",
    "libpthread.so.0",
    "libdl.so.2",
    "librt.so.1",
    "libm.so.6",
    "libz.so.1",
    "libutil.so.1",
)
# Like the real one: it reads the password as root, and sets up through a socket on a server of its own.
# Of the programs that the official image has, those that its entrypoint and `chaos failover` run.
_POSTGRES_HELPERS = ("install", "setpriv", "cp", "grep", "head", "mv", "rm", "sleep", "touch")
_POSTGRES_ENTRYPOINT = """#!/bin/bash
set -eu
if ((EUID == 0)); then
    export PGPASSWORD=$(<"$POSTGRES_PASSWORD_FILE")
    install -d -o postgres -m 700 "$PGDATA"
    exec setpriv --reuid postgres --regid postgres --clear-groups "$0" "$@"
fi
if [[ ! -s $PGDATA/PG_VERSION ]]; then
    initdb -U postgres --pwfile <(echo "$PGPASSWORD") $POSTGRES_INITDB_ARGS
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    pg_ctl -w -o "${*:2} -c listen_addresses= -p 5432" start
    psql -c "SELECT 1"
    pg_ctl -w stop
fi
exec "$@"
"""


class _Tree:
    """A root file system, as a tar stream."""

    def __init__(self, archive):
        self._archive = archive
        self._added = set()

    def put(self, name, mode, text=None, owner=0):
        """A file, or without text a folder."""
        entry, content = tarfile.TarInfo(name), (text or "").encode()
        entry.type = tarfile.DIRTYPE if text is None else tarfile.REGTYPE
        entry.mode, entry.size, entry.uid, entry.gid = mode, len(content), owner, owner
        self._archive.addfile(entry, io.BytesIO(content))

    def copy(self, source, target=None):
        source, target = Path(source), Path(target or source)
        if source.is_dir():
            for child in source.iterdir():
                if child.name not in ("jmods", "src.zip", "man", "bitcode", "llvmjit.so", "right", "posix"):
                    self.copy(child, target / child.name)
        elif source.exists() and target not in self._added:
            self._added.add(target)
            self._archive.add(source, target)

    def copy_libraries(self, *binaries):
        listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
        for library in re.findall(r"(/\S+) \(0x", listing):
            self.copy(library)

    def copy_programs(self, *names):
        for name in names:
            self.copy(shutil.which(name), f"/bin/{name}")
            self.copy_libraries(shutil.which(name))


@contextmanager
def _imported(image, *instructions):
    command = ["docker", "import", *(f"--change={line}" for line in instructions), "-", image]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importing,
        tarfile.open(fileobj=importing.stdin, mode="w|", dereference=True, bufsize=1 << 16) as archive,
    ):
        tree = _Tree(archive)
        tree.put("tmp", 0o1777)
        tree.put("var/tmp", 0o1777)
        tree.copy_programs("sh", "bash")
        tree.copy("/usr/lib/locale/C.utf8")
        yield tree
    assert importing.returncode == 0, f"Could not import {image}"


def make_java():
    home = programs.java_home(Settings(), Progress())
    path = f"ENV PATH=/opt/java/openjdk/bin:{_PATH}"
    with _imported(IMAGES["CDCCTL_JAVA_IMAGE"], path, "ENV LANG=C.UTF-8") as tree:
        tree.put("etc/passwd", 0o644, "root:x:0:0::/root:/bin/bash\n")
        # PyFlink starts its workers through a script.
        tree.copy_programs("tee")
        tree.copy(shutil.which("env"), "/usr/bin/env")
        for part in ("bin/java", "conf", "lib", "release"):
            tree.copy(home / part, f"/opt/java/openjdk/{part}")
        known = subprocess.run(["ldconfig", "-p"], capture_output=True, text=True, check=True).stdout.split()
        later = [word for word in known if word.startswith("/") and Path(word).name in _LOADED_LATER]
        for library in later:
            tree.copy(library)
        tree.copy_libraries(home / "bin" / "java", *later)


def make_prometheus():
    program = programs.prometheus(Settings(), Progress())
    instructions = [f"ENV PATH={_PATH}", 'ENTRYPOINT ["/bin/prometheus"]', "USER 65534", "VOLUME /prometheus"]
    with _imported(IMAGES["CDCCTL_PROMETHEUS_IMAGE"], *instructions) as tree:
        tree.put("prometheus", 0o775, owner=65534)
        tree.copy(program, "/bin/prometheus")
        tree.copy_libraries(program)


def make_postgres(entrypoint=_POSTGRES_ENTRYPOINT, helpers=_POSTGRES_HELPERS):
    folder = programs.postgres_bin(Settings(), Progress(), None)
    instructions = [f"ENV PATH={_PATH}:{folder}", 'ENTRYPOINT ["docker-entrypoint.sh"]', "VOLUME /var/lib/postgresql"]
    with _imported(IMAGES["CDCCTL_POSTGRES_IMAGE"], *instructions) as tree:
        tree.put("etc/passwd", 0o644, "root:x:0:0::/root:/bin/bash\npostgres:x:999:999::/var/lib/postgresql:/bin/sh\n")
        tree.put("etc/group", 0o644, "root:x:0:\npostgres:x:999:\n")
        tree.put("var/lib/postgresql", 0o1777, owner=999)
        tree.put("var/run/postgresql", 0o3777, owner=999)
        tree.put("docker-entrypoint-initdb.d", 0o755)
        tree.put("usr/local/bin/docker-entrypoint.sh", 0o755, entrypoint)
        tree.copy_programs("locale", *helpers)
        for part in (folder.parent, f"/usr/share/postgresql/{folder.parent.name}", "/usr/share/zoneinfo"):
            tree.copy(part)
        tree.copy_libraries(*folder.iterdir())
