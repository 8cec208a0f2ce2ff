"""Changes `cdcctl.toml` as a command changes the pipeline, and keeps the rest as it was written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit
from tomlkit.items import Array

from cdcctl.settings import file
from cdcctl.settings.text_files import read_text


def set_lists(lists: Mapping[str, Sequence[str]]) -> None:
    original, document = file.PATH.read_bytes(), tomlkit.parse(read_text(file.PATH))
    for key, wanted in lists.items():
        if isinstance(items := document.get(key), Array):
            for place in reversed(range(len(items))):
                if items[place] not in wanted:
                    del items[place]
            items.extend(item for item in wanted if item not in items)
        elif wanted or key in document:
            document[key] = list(wanted)
    text = document.as_string()
    file.parse(text)
    encoding = "utf-8-sig" if original.startswith(b"\xef\xbb\xbf") else "utf-8"
    file.PATH.write_text(text, encoding, newline="\r\n" if b"\r\n" in original else "\n")


def add_jobs(described: file.PipelineFile, paths: Sequence[Path]) -> None:
    """Each takes the place of any other file of its name."""
    entries = _without(described, {path.stem for path in paths}, kept={path.resolve() for path in paths})
    listed = {path.resolve() for entry in entries for path in file.job_files(entry)}
    new = (path.resolve() for path in paths if path.resolve() not in listed)
    here = Path.cwd().resolve()
    set_lists({file.JOBS: [*entries, *(str(p.relative_to(here) if p.is_relative_to(here) else p) for p in new)]})


def remove_jobs(described: file.PipelineFile, paths: Sequence[Path]) -> None:
    set_lists({file.JOBS: _without(described, {path.stem for path in paths}, kept=set())})


def _without(described: file.PipelineFile, stems: set[str], kept: set[Path]) -> list[str]:
    """A pattern that matches one of them gives way to its other files."""
    entries: list[str] = []
    for entry in described.jobs:
        paths = file.job_files(entry)
        left = [path for path in paths if path.stem not in stems or path.resolve() in kept]
        entries += [entry] if left == paths else map(str, left)
    return entries
