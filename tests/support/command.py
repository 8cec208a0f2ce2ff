"""cdcctl as a user runs it: the real command, in a folder of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from cdcctl.folder import waiting
from cdcctl.lifecycle.pipeline import Pipeline

ROOT = Path(__file__).parents[2]


class Cdcctl:
    def __init__(self, folder, program=(sys.executable, "-m", "cdcctl"), user=None, **environment):
        self.folder = folder
        self.home = folder / ".cdcctl"
        self._program = list(program)
        self._user = user
        # Without bytecode, each of the many commands would compile cdcctl again.
        unwanted = ("CDCCTL_", "PG", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        self.environment = inherited | environment

    def start(self, *arguments, **environment):
        return subprocess.Popen(
            [*self._program, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | environment,
            user=self._user,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *arguments, code=0, **environment):
        """Runs a command to its end. It must exit with `code`, unless that is None, and show no traceback."""
        with self.start(*arguments, **environment) as process:
            try:
                stdout, stderr = process.communicate(timeout=900)
            finally:
                process.kill()
        assert "Traceback" not in stderr, stderr
        assert code in (None, process.returncode), f"{arguments} exited {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, code=0, **environment):
        return json.loads(self.run(*arguments, "--json", code=code, **environment).stdout)

    def fails(self, *arguments, code, **environment):
        """The message of a command that must fail, and its next step."""
        error = self.json(*arguments, code=code, **environment)["error"]
        return f"{error['message']} {error['fix']}"

    @property
    def pipeline(self):
        """For what a test does often, and so without starting a command each time."""
        return Pipeline.at(self.home)

    def wait(self, timeout=180):
        return waiting.wait(self.pipeline.home, timeout)

    def rows(self, sql, kind=None):
        return list(self.pipeline.warehouse(kind).query(sql).rows)

    def table(self, schema, name, kind=None):
        """In that warehouse, or else as it stands in all."""
        return next(
            t for t in self.pipeline.home.report.read().of(kind).tables if (t.schema_name, t.name) == (schema, name)
        )

    def pid(self, service):
        return self.pipeline.runtime.processes()[service].pid

    def source(self):
        return psycopg.connect(**self.pipeline.home.source_parameters, autocommit=True, client_encoding="UTF8")

    def sql(self, script):
        with self.source() as connection:
            cursor = connection.execute(script)
            return cursor.fetchall() if cursor.description is not None else None


@contextmanager
def running(cdcctl, *arguments, **environment):
    try:
        cdcctl.run("up", "--runtime", "local", *arguments, **environment)
        yield cdcctl
    finally:
        print(cdcctl.run("logs", "keeper", "-n", "200", code=None).stdout)
        cdcctl.run("destroy", "--yes", "--force")


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.1)
    return result
