"""Runs a program's own code on this machine, to check its job or to submit it."""

import json
import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from cdcctl.clients.http import root_cause
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Jar, Job, JobRun, PythonCode
from cdcctl.jobs import flink_client, job_builder, job_checkpoints, job_values
from cdcctl.jobs.dialect import flink_errors
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.jobs.programs import code_folders, program_files, python_errors, resuming
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.plugins import PLUGINS
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.supervisor import inherited_environment
from cdcctl.tables.schema import TableSchema, keyed_hash

_PATIENCE = 180
_WORKER_START = "from cdcctl.streams import worker\n\nworker.prepare()\n"


def fetch(runtime: Runtime, job: Job, progress: Progress) -> None:
    """All that the job and its scripts run on. The rest would fetch it too, without a word."""
    runtime.fetch(["flink-gateway"], progress)
    if isinstance(code := job.program, PythonCode):
        environments = PythonEnvironments(runtime.settings, progress)
        runtime.python_workers(environments)
        environments.interpreter()
        environments.pyflink()
        environments.packages(code.main.dependencies, beside_pyflink=True)
        for service in code.services.values():
            environments.packages(service.dependencies, beside_pyflink=False)


def _config(home: Home, runtime: Runtime) -> dict[str, object]:
    address = urlsplit(runtime.url("flink-jobmanager") or "")
    return job_builder.SETTINGS | {
        "execution.checkpointing.interval": f"{job_checkpoints.busy_interval(len(home.config.read().jobs))}s",
        "execution.target": "remote",
        "execution.attached": False,
        "rest.address": address.hostname,
        "rest.port": address.port or (443 if address.scheme == "https" else 80),
        "rest.path": address.path or "/",
        "rest.retry.max-attempts": 2,
        "security.ssl.rest.enabled": address.scheme == "https",
    }


def _described(table: TableSchema, run: JobRun | None) -> dict[str, object]:
    columns = [
        {"number": column.number, "name": column.name, "missing": column.missing, "compared": False}
        | {"kind": column.type.compared_as or column.type.kind, "array": column.type.array}
        for column in table.copied
    ]
    generation = (run.inputs if run else {}).get(table.id, table.generation)
    names = {"id": table.id, "schema": table.schema_name, "name": table.name, "topic": table.topic}
    return names | {"generation": generation, "columns": columns}


class Client:
    """Without a run, it only checks, and its answer tells of the job. With one, its answer is Flink's id for it."""

    def __init__(self, runtime: Runtime, job: Job, run: JobRun | None = None, restore_from: str | None = None) -> None:
        self._home, self._runtime, self._job, self._run = runtime.home, runtime, job, run
        self._fixed = job_builder.fixed_settings(runtime, job, run, restore_from) if run else {}
        self._variables = job_values.stored_secrets(runtime.home, job.name)

    def answer(self, variables: Mapping[str, str] | None = None) -> str:
        """`variables` stand in for those that are stored."""
        self._variables = self._variables if variables is None else dict(variables)
        fetch(self._runtime, self._job, Progress())
        # Not in the pipeline's folder, whose name Flink might take for a URI, or for a list.
        with tempfile.TemporaryDirectory() as scratch:
            folder, program = Path(scratch), self._job.program
            assert program is not None
            command, environment = (
                self._jar(program, folder) if isinstance(program, Jar) else self._python(program, folder)
            )
            with self._in_time():
                done = subprocess.run(
                    command,
                    cwd=folder,
                    env=inherited_environment() | self._variables | environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=_PATIENCE,
                    check=False,
                )
            if done.returncode or not (folder / "answer").exists():
                raise self._failure(done.stderr or "it ended before its job was built")
            return (folder / "answer").read_text()

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            yield
        except subprocess.TimeoutExpired:
            cause = f"it had not built its job after {_PATIENCE} s."
            raise Mistake(self._job.file, None, cause, "Leave the work to the job's functions.") from None

    def _failure(self, trace: str) -> CdcctlError:
        if misfit := resuming.refused_by_flink(trace):
            return misfit
        found = python_errors.mistake(self._job, trace)
        if "RestClusterClient" in trace and flink_errors.is_passing(trace):
            return Unreachable(f"Flink could not take {self._job.name}: {root_cause(trace)}", "See `cdcctl status`.")
        cause = root_cause(trace) if "\tat " in trace else trace.strip().splitlines()[-1]
        return found or Mistake(self._job.file, None, f"{cause[:500].rstrip('.')}.", "Correct it, and submit it again.")

    def _kafka(self) -> dict[str, dict[str, str]]:
        group = self._run.id if self._run else self._job.name
        return {
            "reader": job_builder.reader_properties(self._runtime, group),
            "writer": job_builder.writer_properties(self._runtime),
        }

    def _jar(self, jar: Jar, folder: Path) -> tuple[list[str], dict[str, str]]:
        if not (stored := program_files.stored_jar(self._home, jar)).exists():
            raise Mistake(self._job.file, None, "this folder does not have the jar.", "Submit it again.")
        (folder / "job.jar").symlink_to(stored)
        kafka = {f"cdcctl.kafka.{name}": value for name, value in job_builder.kafka_properties(self._runtime).items()}
        config = (
            _config(self._home, self._runtime)
            | self._fixed
            | kafka
            | {"pipeline.jars": [(folder / "job.jar").as_uri()]}
        )
        main = ["cdcctl.flink.streams.JarClient", "submit" if self._run else "check", "job.jar", jar.main_class]
        launch = flink_client.prepare(self._runtime, "flink-jobmanager", folder, [*main, *jar.arguments], config)
        return launch.command, launch.environment

    def _python(self, code: PythonCode, folder: Path) -> tuple[list[str], dict[str, str]]:
        home, runtime, job, run = self._home, self._runtime, self._job, self._run
        environments, password = PythonEnvironments(runtime.settings), keyed_hash(home.secrets.read().signing, "python")
        state = home.job_states.read().jobs.get(job.name)
        ports = state.ports if state else {}
        for port in ports.values():
            runtime.site.source_address("127.0.0.1", str(port))  # For a worker in a container, this opens the way.
        context = {"job": job.name, "ports": ports, "password": password, "variables": self._variables}
        code_folders.write(folder, code_folders.files(code, context))
        shipped = [folder / code_folders.FOLDER]
        for packages in environments.packages(code.main.dependencies, beside_pyflink=True):
            shipped.append(Path(shutil.copytree(packages, folder / "packages", copy_function=os.symlink)))
        if run:
            code_folders.write(shipped[0], {"sitecustomize.py": _WORKER_START})
        jars = self._python_jars(folder, password)
        config = _config(home, runtime) | runtime.python_workers(environments)
        config |= {"python.files": ",".join(map(str, shipped)), "pipeline.jars": [jar.as_uri() for jar in jars]}
        launch = flink_client.prepare(runtime, "flink-jobmanager", folder, [], config)
        *java, _, class_path = launch.command
        request = {
            "java": java,
            "class_path": f"{class_path}:{jars[-1]}",
            "module": code_folders.MODULE,
            "name": job.name,
            "scope": runtime.scope,
            "fixed": self._fixed,
            "submit": run is not None,
            **self._kafka(),
            "run": run.id if run else job.name,
            "epoch": run.epoch if run else 0,
            "result_topic": run.output.topic if run and run.output else "result",
            "tables": [_described(table, run) for table in job_builder.table_schemas(home)],
        }
        (folder / "request.json").write_text(json.dumps(request))
        path = os.pathsep.join(map(str, [*shipped, environments.pyflink()]))
        command = [str(environments.interpreter()), "-s", "-B", "-m", "cdcctl.streams.client"]
        return command, launch.environment | {"PYTHONPATH": path}

    def _python_jars(self, folder: Path, password: str) -> list[Path]:
        """Ours comes first, since it takes the place of a class in Flink's."""
        built = PLUGINS["flink-python-plugin"].build(self._runtime.packages, self._runtime.settings, Progress())
        ours, flinks = Path(shutil.copy(built / "cdcctl/cdcctl-flink-python.jar", folder)), folder / "flink-python.jar"
        with zipfile.ZipFile(ours, "a") as jar:
            jar.writestr("cdcctl-password", password)
        flinks.symlink_to(next(self._runtime.package_path("flink").glob("python/*.jar")))
        return [ours, flinks]
