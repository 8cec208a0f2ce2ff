"""Makes a jar of one module of stack/plugins, with javac alone: users need no Maven."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cdcctl import assets
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.settings import Settings


def _folder(plugin: str) -> Path:
    return assets.ROOT / "stack" / "plugins" / plugin / "src" / "main"


def source_texts(plugin: str) -> list[str]:
    return [path.read_text() for path in sorted(_folder(plugin).rglob("*")) if path.is_file()]


def make_jar(
    plugin: str, build_id: str, against: Iterable[Path], target: Path, settings: Settings, progress: Progress
) -> None:
    """Writes it to the folder `target`. The jar can tell its `build_id`."""
    javac = programs.java_home(settings, progress) / "bin" / "javac"
    with progress.step(f"Compiling the {plugin} plugin"), tempfile.TemporaryDirectory() as classes:
        options = ["--release", "17", "-proc:none", "-nowarn", "-cp", ":".join(map(str, against)), "-d", classes]
        sources = map(str, (_folder(plugin) / "java").rglob("*.java"))
        programs.run([str(javac), *options, *sources], f"compile the {plugin} plugin")
        shutil.copytree(_folder(plugin) / "resources", classes, dirs_exist_ok=True)
        (Path(classes) / "META-INF" / f"cdcctl-{plugin}.build").write_text(build_id)
        archive = Path(shutil.make_archive(str(target / f"cdcctl-{plugin}"), "zip", classes))
    archive.rename(archive.with_suffix(".jar"))
