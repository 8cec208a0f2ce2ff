"""Compiles cdcctl's Java plugins into the cache, once for each version of their source."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cdcctl.progress import Progress
from cdcctl.runtimes import javac
from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings
from cdcctl.value import digest


class Plugin(Protocol):
    """A package that is built on this machine."""

    @property
    def compiled_against(self) -> tuple[str, ...]: ...

    def path(self, packages: Packages) -> Path: ...

    def build(self, packages: Packages, settings: Settings, progress: Progress) -> Path: ...


@dataclass(frozen=True)
class OwnPlugin:
    name: str
    compiled_against: tuple[str, ...]
    # Connect loads a plugin from one folder, which must hold its dependencies too.
    bundled: tuple[str, ...] = ()

    def build_id(self, packages: Packages) -> str:
        """Changes with its source, and with what it is compiled against."""
        return digest(javac.source_texts(self.name), [packages.path(name).name for name in self.compiled_against])

    def path(self, packages: Packages) -> Path:
        return packages.cache / "compiled" / f"{self.name}-{self.build_id(packages)}"

    def build(self, packages: Packages, settings: Settings, progress: Progress) -> Path:
        def fill(folder: Path) -> None:
            jars = [jar for name in self.compiled_against for jar in packages.path(name).rglob("*.jar")]
            target = folder / "cdcctl"
            javac.make_jar(self.name, self.build_id(packages), jars, target, settings, progress)
            for name in self.bundled:
                for jar in packages.path(name).glob("*.jar"):
                    shutil.copy(jar, target)

        return build_once(self.path(packages), fill)


CONNECT = OwnPlugin("connect", ("kafka", "debezium"), bundled=("debezium",))
FLINK = OwnPlugin("flink", ("flink",))
PLUGINS: dict[str, Plugin] = {
    "tunnel-plugin": OwnPlugin("tunnel", ()),
    "connect-plugin": CONNECT,
    "kafka-plugin": OwnPlugin("kafka", ("kafka",)),
    "flink-plugin": FLINK,
    "flink-login-plugin": OwnPlugin("flink-login", ("flink",)),
    "flink-python-plugin": OwnPlugin("flink-python", ("flink",)),
}
