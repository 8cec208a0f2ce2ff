"""`flink run` and `flink test`: Python of the user's, in the foreground."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cdcctl.clients.postgres_url import to_url
from cdcctl.errors import UsageError
from cdcctl.folder.jobs import Job, JobState, PythonCode
from cdcctl.jobs.programs import code_folders, job_services, program_files
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.supervisor import inherited_environment, write_files
from cdcctl.settings import Settings

# PyFlink warns of its own deprecations as it is imported.
_QUIET = ["--override-ini", "filterwarnings=ignore::DeprecationWarning:pyflink"]


def commands(job: Job) -> list[str]:
    return list(job.program.commands) if isinstance(job.program, PythonCode) else []


def fetch(runtime: Runtime, job: Job, name: str, progress: Progress) -> None:
    if not isinstance(job.program, PythonCode) or name not in job.program.commands:
        raise UsageError(
            f"The job {job.name} has no command {name}." if name else f"Name one of the commands of {job.name}.",
            f"It has {', '.join(commands(job)) or 'none'}.",
        )
    PythonEnvironments(runtime.settings, progress).packages(
        job.program.commands[name].dependencies, beside_pyflink=False
    )


@contextmanager
def running(
    runtime: Runtime, job: Job, name: str, arguments: Sequence[str], stdout: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """The block's end waits for the command's."""
    assert isinstance(job.program, PythonCode)
    home, script = runtime.home, job.program.commands[name]
    state, source = (
        home.job_states.read().jobs.get(job.name, JobState()),
        to_url(home.source_parameters, with_password=True),
    )
    launch = job_services.launch(runtime, job, state, script, f"{job.name}.{name}", source=source)
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), launch)
        # It runs where the user is, so that a path among its arguments means what they expect.
        environment = inherited_environment() | launch.environment
        environment["PYTHONPATH"] = f"{folder}/{environment['PYTHONPATH']}"
        command = [*launch.command[:-1], f"{folder}/{launch.command[-1]}", *arguments]
        with subprocess.Popen(command, env=environment, stdout=stdout) as process:
            yield process


def test_path(settings: Settings, arguments: Sequence[str], progress: Progress) -> list[Path]:
    """PyFlink, and what the Python files among the arguments ask for; of a folder, those in it."""
    named = [Path(argument.partition("::")[0]) for argument in arguments if not argument.startswith("-")] or [Path()]
    files = [file for path in named for file in (path.glob("test_*.py") if path.is_dir() else [path])]
    asked = {name for file in files if file.suffix == ".py" for name in program_files.dependencies(file)}
    environments = PythonEnvironments(settings, progress)
    environments.interpreter()
    return [*environments.packages(sorted(asked), beside_pyflink=True), environments.pyflink()]


def test(settings: Settings, path: Sequence[Path], arguments: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory() as api:
        code_folders.write(Path(api), code_folders.api_files())
        command = [str(PythonEnvironments(settings).interpreter()), "-s", "-m", "pytest", *_QUIET, *arguments]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([api, *map(str, path)])}
        return subprocess.run(command, env=environment, check=False).returncode
