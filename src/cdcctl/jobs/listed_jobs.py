"""Keeps `jobs` in the pipeline's file, where there is one, to what the `flink` commands do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Jar
from cdcctl.jobs.dialect.job_files import job_name
from cdcctl.jobs.job_control import Draft
from cdcctl.settings import file, file_edits


@contextmanager
def adding(home: Home, drafts: Sequence[Draft]) -> Iterator[None]:
    """If the block succeeds."""
    described, paths = file.read(), {draft.job.name: Path(draft.job.file) for draft in drafts}
    for name, path in paths.items() if described else ():
        if job_name(path.stem) != name or not path.is_file():
            raise UsageError(
                f"In {file.PATH}, a job goes by its file's name.", f"Save it as {name}{path.suffix or '.sql'}."
            )
    for jar in (draft.job.program for draft in drafts) if described else ():
        if isinstance(jar, Jar) and (jar.main_class or jar.arguments):
            raise UsageError(f"In {file.PATH}, a jar has no --class or --arg.", "Name its main class in its manifest.")
    yield
    if described:
        file_edits.add_jobs(described, list(paths.values()))
        with home.editing() as config:
            config.from_file = config.from_file.but(jobs=sorted({*config.from_file.jobs, *paths}))


def remove(names: Sequence[str]) -> None:
    if described := file.read():
        file_edits.remove_jobs(described, [path for path in described.job_files() if job_name(path.stem) in names])
