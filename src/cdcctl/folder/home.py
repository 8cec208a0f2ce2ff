"""The pipeline's folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from cdcctl import __version__, hosts
from cdcctl.errors import CdcctlError, Fenced, Unreachable, UsageError
from cdcctl.folder import processes
from cdcctl.folder.config import Config, Secrets
from cdcctl.folder.files import Document, Unsaved, is_locked, write, write_if_changed
from cdcctl.folder.jobs import JobStates
from cdcctl.folder.report import Report
from cdcctl.folder.state_file import StateFile
from cdcctl.settings import Settings, validated
from cdcctl.tables.names import Topics
from cdcctl.tables.selection import TABLE_LISTS, Selection
from cdcctl.tables.source_state import LastSeen

# Format 1 lacks some fields, which have defaults, so it is read as it is.
FORMAT = 2
DEMO_DATABASE = "ecommerce"


def port_name(service: str) -> str:
    return service.replace("-", "_")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = path / "run"
        self.logs = path / "logs"
        # The keeper touches this for as long as it works.
        self.beat = self.run / "keeper.beat"
        # Says why the daemons stopped, once another folder has taken the pipeline over.
        self.fenced = self.run / "fenced"
        self.mailbox = path / "mailbox"
        self.warehouse = path / "warehouse"
        self.config = Document(path / "pipeline.json", Config)
        self.secrets = Document(path / "secrets.json", Secrets)
        self.pipeline_state = StateFile(path / "tables.json")
        self.last_seen = Document(path / "source.json", LastSeen)
        self.job_states = Document(path / "jobs.json", JobStates)
        self.report = Document(self.run / "report.json", Report, durable=False)
        self._command = self.run / "command"
        self._stamp = path / "format.json"

    @classmethod
    def of_pipeline(cls, path: Path) -> "Home":
        home = cls(path)
        if not home.exists() or home.config.read().demo is None:
            raise Unreachable(f"There is no pipeline in {path}.", "Run `cdcctl up`, or go to the pipeline's folder.")
        return home

    def as_planned(self, config: Config, secrets: Secrets) -> "Home":
        """The folder as `up` would leave it, of which the disk knows nothing yet."""
        planned = Home(self.path)
        planned.config, planned.secrets = Unsaved(self.config.path, config), Unsaved(self.secrets.path, secrets)
        return planned

    @cached_property
    def settings(self) -> Settings:
        """As `up` remembered them, when they were first asked for."""
        return validated(self.config.read().settings | {"home": self.path})

    @cached_property
    def topics(self) -> Topics:
        return Topics(self.settings.topic_prefix)

    @property
    def slot(self) -> str:
        return f"cdcctl_{self.config.read().id}"

    @property
    def selection(self) -> Selection:
        """`table add` and `table remove` change it while the keeper runs."""
        config = self.config.read()
        lists = {name: config.settings.get(name, []) for name in TABLE_LISTS}
        return Selection.of(self.settings, config.overrides).but(**lists)

    @property
    def source_parameters(self) -> dict[str, str]:
        """libpq's, for the source. Of several hosts, the first is the one that was last the primary."""
        if not self.config.read().demo:
            return hosts.starting_with(self.secrets.read().source, self.last_seen.read().address)
        return self.server_parameters("postgres") | {"dbname": DEMO_DATABASE}

    def server_password(self, service: str) -> str:
        """The superuser's, in a Postgres that cdcctl runs."""
        secrets = self.secrets.read()
        return secrets.demo_password if service == "postgres" else secrets.logins.password("postgres-warehouse")

    def server_parameters(self, service: str) -> dict[str, str]:
        address = {"host": "127.0.0.1", "port": str(self.config.read().ports[port_name(service)]), "dbname": "postgres"}
        return address | {"user": "postgres", "password": self.server_password(service)}

    def runs(self, process: str) -> bool:
        return processes.find(self.path, process) is not None

    def is_running(self) -> bool:
        return self.runs("supervisor")

    def was_stopped(self) -> bool:
        """On purpose, by the last command that ran here."""
        return not self._command.exists() or self._command.read_text() in ("down", "destroy")

    def is_busy(self) -> bool:
        """With a command that may be restarting it."""
        return is_locked(self.run / "command.lock")

    def require_running(self) -> None:
        if not self.is_running():
            if self.fenced.exists():
                raise Fenced(self.fenced.read_text())
            raise Unreachable("The pipeline is stopped.", "Start it with `cdcctl up`.")

    def require_demo(self, what: str) -> None:
        if not self.config.read().demo:
            raise UsageError(
                f"{what} acts on the demo only, and this pipeline reads your own database.",
                "Run `cdcctl up` without --source in another folder.",
            )

    def conf(self, service: str) -> Path:
        return self.path / "conf" / service

    def data(self, service: str) -> Path:
        return self.path / "data" / service

    def exists(self) -> bool:
        """Whether this is a pipeline's folder. It refuses one that a newer cdcctl made."""
        if not self._stamp.exists():
            return False
        try:
            found = int(json.loads(self._stamp.read_text())["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise CdcctlError(f"{self._stamp} is damaged.", "Restore it from a backup of the folder.") from error
        if found > FORMAT:
            raise CdcctlError(
                f"{self.path} is of format {found}, and cdcctl {__version__} reads formats up to {FORMAT}.",
                "Upgrade cdcctl. Nothing in the folder was changed.",
            )
        return True

    def create(self) -> None:
        if not self.exists():
            # `destroy` removes the folder, so it must hold nothing else.
            others = [path for path in self.path.glob("*") if not path.name.startswith(".writing-")]
            if others or self.path.is_file():
                raise UsageError(
                    f"{self.path} is not empty, and is no pipeline's folder.", "Point CDCCTL_HOME at a new folder."
                )
            self.path.mkdir(parents=True, exist_ok=True)
            self.path.chmod(0o700)
        write_if_changed(self._stamp, json.dumps({"format": FORMAT}))
        for folder in (self.run, self.logs, self.mailbox, self.warehouse):
            folder.mkdir(exist_ok=True)
        with self.editing():
            write(self.path / ".gitignore", "*\n")
            self.secrets.save(self.secrets.load())

    def remove(self) -> None:
        """The stamp goes last, so that a removal that was cut short can be finished."""
        for path in sorted(self.path.iterdir(), key=lambda path: (path == self._stamp, path.is_file())):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        with suppress(OSError):  # It may be a mount point, or a link.
            self.path.rmdir()

    @contextmanager
    def editing(self) -> Iterator[Config]:
        with FileLock(self.run / "config.lock"):
            config = self.config.load()
            yield config
            self.config.save(config)

    @contextmanager
    def exclusively(self, command: str) -> Iterator[None]:
        """Keeps commands that start, stop or disturb the pipeline from running at once."""
        self.run.mkdir(exist_ok=True)
        lock, holder = FileLock(self.run / "command.lock"), self._command
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            raise CdcctlError(
                f"`cdcctl {holder.read_text()}` is running in this folder.", "Let it finish, then try again."
            ) from None
        try:
            with suppress(OSError):  # A full disk must not keep `down` or `destroy` from running.
                holder.write_text(command)
            yield
        finally:
            lock.release()
