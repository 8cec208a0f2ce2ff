"""The pipeline's folder."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from cdcctl import __version__
from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.files import Document, write, write_if_changed
from cdcctl.folder.generated_logins import FlinkCertificate, Logins
from cdcctl.folder.jobs import Job, JobState
from cdcctl.folder.logins import Clusters
from cdcctl.folder.report import Report
from cdcctl.tables.selection import Override
from cdcctl.tables.state import Ledger, SourceState

# Format 1 lacks some fields, which have defaults, so it is read as it is.
FORMAT = 2


def _token() -> str:
    return secrets.token_hex(24)


class Config(BaseModel):
    """What the user asked for. Commands write it, and the keeper reads it."""

    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    # None until the first `up` has chosen.
    demo: bool | None = None
    settings: dict[str, Any] = {}
    publication: str = ""
    owns_publication: bool = True
    overrides: list[Override] = []
    paused: bool = False
    jobs: dict[str, Job] = {}
    demo_seeded: bool = False
    ports: dict[str, int] = {}
    # Of a new topic. It is counted at `up`, so that a broker that is down later does not lower it.
    replicas: int = 1
    # The user's own, from `connector apply`.
    connectors: list[str] = []


class Secrets(BaseModel):
    source: dict[str, str] = {}
    demo_password: str = Field(default_factory=_token)
    signing: str = Field(default_factory=_token)
    hashing: str = Field(default_factory=_token)
    api: str = Field(default_factory=_token)
    flink: FlinkCertificate = Field(default_factory=FlinkCertificate.generate, repr=False)
    snowflake_passphrase: str | None = None
    # By setting, as they were given; and the logins that `up` made of them.
    cluster_passwords: dict[str, str] = {}
    clusters: Clusters | None = None

    @property
    def logins(self) -> Logins:
        return Logins(self.api, self.flink)


class JobStates(BaseModel):
    jobs: dict[str, JobState] = {}


class LastSeen(BaseModel):
    """Apart from the ledger, which is large, since this changes in every round."""

    source: SourceState | None = None
    # The ledger's descriptions take in all that transactions before this one did.
    described_before: int | None = None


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
        self.ledger = Document(path / "tables.json", Ledger)
        self.last_seen = Document(path / "source.json", LastSeen)
        self.job_states = Document(path / "jobs.json", JobStates)
        self.report = Document(self.run / "report.json", Report, durable=False)
        self._stamp = path / "format.json"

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
        lock, holder = FileLock(self.run / "command.lock"), self.run / "command"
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
