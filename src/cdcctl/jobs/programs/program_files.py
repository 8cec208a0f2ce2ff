"""Reads a job's Python file, with the files, packages and variables that it asks for; or a jar."""

import ast
import fnmatch
import hashlib
import re
import shutil
import tomllib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from cdcctl import settings
from cdcctl.errors import UsageError
from cdcctl.folder.files import replacing
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Jar, PythonCode, PythonScript
from cdcctl.jobs.dialect.sql_text import Mistake

# They are kept in the pipeline's config.
MOST_BYTES = 500_000
# PEP 723's block of comments.
_BLOCK = re.compile(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$")
_Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,29}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Service(_Strict):
    file: str
    port: bool = False
    unless: str | None = None


class _Topic(_Strict):
    compacted: bool = False


class _Own(_Strict):
    files: list[str] = []
    variables: list[str] = []
    services: dict[_Name, _Service] = {}
    commands: dict[_Name, str] = {}
    topics: dict[str, _Topic] = {}


class _Tools(BaseModel):
    cdcctl: _Own = _Own()


class _Metadata(_Strict):
    dependencies: list[str] = []
    requires_python: str = Field("", alias="requires-python")
    tool: _Tools = _Tools()


def _metadata(text: str, file: Path) -> _Metadata:
    if not (block := _BLOCK.search(text)):
        return _Metadata()
    line = text.count("\n", 0, block.start()) + 1
    try:
        # So that TOML's line numbers are the file's.
        return _Metadata.model_validate(tomllib.loads("\n" * line + re.sub(r"(?m)^# ?", "", block[1])))
    except tomllib.TOMLDecodeError as error:
        raise Mistake(str(file), None, f"its `# /// script` block is not TOML: {error}.", "Correct it.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc']))} in its `# /// script` block: {fault['msg'].lower()}."
        raise Mistake(str(file), line, cause, "docs/python-jobs.md lists what it may hold.") from None


def dependencies(path: Path) -> list[str]:
    return _metadata(settings.read_text(path), path).dependencies


def _imported(text: str, path: Path, folder: Path) -> Iterator[Path]:
    """The files in the job's folder that a module's imports may load."""
    try:
        tree = ast.parse(text)
    except SyntaxError as error:
        raise Mistake(str(path), error.lineno, f"{error.msg}.", "Correct it.") from None
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)):
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = path.parent.joinpath(*[".."] * (level - 1)) if level else folder
            for part in filter(None, f"{module}.{alias.name}".split(".")):
                yield from filter(Path.is_file, (place / f"{part}.py", place / part / "__init__.py"))
                place /= part


class _Files:
    def __init__(self, main: Path) -> None:
        self._main, self._folder = main, main.parent
        self.texts: dict[str, str] = {}

    def add(self, path: Path) -> str:
        """With all that it imports. Returns its name within the job."""
        if not path.resolve().is_relative_to(self._folder.resolve()):
            raise Mistake(str(self._main), None, f"{path} is outside its folder.", "Move it there.")
        if (name := path.resolve().relative_to(self._folder.resolve()).as_posix()) not in self.texts:
            size = path.stat().st_size if path.is_file() else 0
            if size + sum(map(len, self.texts.values())) > MOST_BYTES:
                cause = f"with {name}, its files are over {MOST_BYTES:,} bytes."
                raise Mistake(str(self._main), None, cause, "Make the rest a package, and name it in `dependencies`.")
            self.texts[name] = text = settings.read_text(path)
            for other in _imported(text, path, self._folder) if path.suffix == ".py" else ():
                self.add(other)
        return name

    def add_matching(self, pattern: str) -> None:
        found = [] if not pattern or Path(pattern).is_absolute() else sorted(self._folder.glob(pattern))
        if not (found := list(filter(Path.is_file, found))):
            raise Mistake(str(self._main), None, f"no file in its folder matches {pattern}.", "Correct `files`.")
        for path in found:
            self.add(path)

    def script(self, file: str, *, port: bool = False) -> PythonScript:
        path = self._folder / file
        return PythonScript(file=self.add(path), dependencies=dependencies(path), has_port=port)


def read_python(path: Path) -> tuple[PythonCode, dict[str, str]]:
    """Also returns the variables that it asks for."""
    # A link to a job leads to its other files.
    path = path.resolve() if path.is_symlink() else path
    files, environment = _Files(path), settings.variables()
    main = files.script(path.name)
    own = _metadata(files.texts[main.file], path).tool.cdcctl
    for pattern in own.files:
        files.add_matching(pattern)
    services = {
        name: files.script(service.file, port=service.port)
        for name, service in own.services.items()
        if not environment.get(service.unless or "")
    }
    commands = {name: files.script(file) for name, file in own.commands.items()}
    topics = {name: topic.compacted for name, topic in own.topics.items()}
    asked = {name: environment[name] for pattern in own.variables for name in fnmatch.filter(environment, pattern)}
    return PythonCode(main=main, files=files.texts, services=services, commands=commands, topics=topics), asked


def read_jar(path: Path, main_class: str | None, arguments: Sequence[str]) -> Jar:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is not a jar." if path.is_file() else f"There is no file {path}.", "Check the path.")
    with path.open("rb") as content:
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    return Jar(sha256=sha256, main_class=main_class or "", arguments=list(arguments))


def stored_jar(home: Home, jar: Jar) -> Path:
    return home.path / "jars" / f"{jar.sha256}.jar"


def store_jar(home: Home, jar: Jar, path: Path) -> None:
    if not (target := stored_jar(home, jar)).exists():
        target.parent.mkdir(exist_ok=True)
        with replacing(target) as written:
            shutil.copyfile(path, written)


def remove_unused_jars(home: Home) -> None:
    used = {stored_jar(home, job.program) for job in home.config.read().jobs.values() if isinstance(job.program, Jar)}
    for path in set(home.path.glob("jars/*.jar")) - used:
        path.unlink()
