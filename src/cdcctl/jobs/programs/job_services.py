"""Keeps the services of Python jobs running on this machine, with the topics, ports and folder that they asked for."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from cdcctl.folder import service_reports
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Job, JobState, PythonCode, PythonScript
from cdcctl.jobs import job_topics, job_values
from cdcctl.jobs.programs import code_folders
from cdcctl.runtimes import ports
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.services import Launch
from cdcctl.value import digest


def _folder(home: Home, job: str) -> Path:
    return home.data(f"jobs/{job}")


def launch(runtime: Runtime, job: Job, state: JobState, script: PythonScript, name: str, **more: str) -> Launch:
    """Of a service or a command. It starts in the folder that holds its files."""
    home, environments = runtime.home, PythonEnvironments(runtime.settings)
    assert isinstance(job.program, PythonCode)
    context = {
        "service": name,
        "ports": state.ports,
        "folder": str(_folder(home, job.name)),
        "scope": runtime.scope,
        "kafka": runtime.kafka_login().for_librdkafka() | {"enable.metrics.push": "false"},
        "dead_letters": home.topics.dead_letters,
        "report": str(service_reports.path(home, name)),
    }
    path = [code_folders.FOLDER, *map(str, environments.packages(script.dependencies, beside_pyflink=False))]
    return Launch(
        [str(environments.interpreter()), "-s", "-B", "-u", f"{code_folders.FOLDER}/{script.file}"],
        code_folders.files(job.program, context | more),
        job_values.stored_secrets(home, job.name) | {"PYTHONPATH": os.pathsep.join(path)},
    )


class JobServices:
    def __init__(self, home: Home, runtime: Runtime, save: Callable[[], None]) -> None:
        self._home = home
        self._runtime = runtime
        self._save = save
        # By job: a digest of what its services were last started from.
        self._started: dict[str, str] = {}

    def start(self, job: Job, state: JobState) -> None:
        """The keeper's healer sees to them from then on."""
        if not isinstance(code := job.program, PythonCode):
            return
        stamp = digest(code.model_dump(), job_values.stored_secrets(self._home, job.name))
        if self._started.get(job.name) == stamp:
            return
        runtime, wanted = self._runtime, {f"{job.name}.{name}": script for name, script in code.services.items()}
        self._forget(state, [name for name in state.services if name not in wanted])
        topics = {runtime.scope + name: compacted for name, compacted in code.topics.items()}
        job_topics.make(runtime.kafka, state.service_topics, topics, self._save)
        runtime.kafka.ensure_topics({self._home.topics.dead_letters: {}} if wanted else {})
        _folder(self._home, job.name).mkdir(parents=True, exist_ok=True)
        state.ports = {name: self._port(job, state, name) for name, script in code.services.items() if script.has_port}
        changed = []
        for name, script in wanted.items():
            changed += [name] if runtime.supervisor.define(name, launch(runtime, job, state, script, name)) else []
        runtime.supervisor.add(wanted)
        runtime.stop(changed)
        state.services = list(wanted)
        self._save()
        runtime.start(wanted)
        self._started[job.name] = stamp

    def _port(self, job: Job, state: JobState, service: str) -> int:
        kept = state.ports.get(service)
        return kept if kept and (self._home.runs(f"{job.name}.{service}") or ports.is_free(kept)) else ports.spare()

    def stop(self, name: str, state: JobState) -> None:
        self._started.pop(name, None)
        self._forget(state, state.services)

    def remove(self, name: str, state: JobState) -> None:
        self.stop(name, state)
        job_topics.delete(self._runtime.kafka, state.service_topics)
        shutil.rmtree(_folder(self._home, name), ignore_errors=True)

    def _forget(self, state: JobState, names: list[str]) -> None:
        if names:
            self._runtime.supervisor.remove(names)
            state.services = [name for name in state.services if name not in names]
            self._save()
