"""What the user asked for, and the secrets, as the folder stores them."""

import secrets
from typing import Any

from pydantic import BaseModel, Field, field_validator

from cdcctl.folder.generated_logins import FlinkCertificate, Logins
from cdcctl.folder.jobs import Job, JobStates
from cdcctl.folder.logins import Clusters
from cdcctl.tables.selection import Override
from cdcctl.tables.state import PipelineState
from cdcctl.value import Value


def _token() -> str:
    return secrets.token_hex(24)


class FromFile(Value):
    """The names of what `cdcctl.toml` last gave, and so takes away when it no longer has them."""

    settings: list[str] = []
    jobs: list[str] = []


class Config(BaseModel):
    """What the user asked for. Commands write it, and the keeper reads it."""

    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    # None until the first `up` has chosen.
    demo: bool | None = None
    settings: dict[str, Any] = {}
    publication: str = ""
    owns_publication: bool = True
    overrides: list[Override] = []
    from_file: FromFile = FromFile()
    paused: bool = False
    jobs: dict[str, Job] = {}
    demo_seeded: bool = False
    ports: dict[str, int] = {}
    # Of a new topic. It is counted at `up`, so that a broker that is down later does not lower it.
    replicas: int = 1
    # The user's own, from `connector apply`.
    connectors: list[str] = []

    @field_validator("settings")
    @classmethod
    def _without_retired(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name != "snowflake_dynamic_minutes"}


GENERATED_SECRETS = ("demo_password", "signing", "api", "flink")


class Secrets(BaseModel):
    source: dict[str, str] = {}
    demo_password: str = Field(default_factory=_token)
    signing: str = Field(default_factory=_token)
    hashing: str = Field(default_factory=_token)
    api: str = Field(default_factory=_token)
    flink: FlinkCertificate = Field(default_factory=FlinkCertificate.generate, repr=False)
    # libpq's parameters for the user's own Postgres warehouse.
    postgres_warehouse: dict[str, str] = {}
    # PyIceberg's properties for the user's own catalog, with its name.
    iceberg_catalog: dict[str, Any] = {}
    snowflake_passphrase: str | None = None
    # By setting, as they were given; and the logins that `up` made of them.
    cluster_passwords: dict[str, str] = {}
    clusters: Clusters | None = None

    @property
    def logins(self) -> Logins:
        return Logins(self.api, self.flink)


class SharedState(Value):
    """What a folder that takes the pipeline over must know."""

    pipeline_state: PipelineState = Field(alias="ledger")
    jobs: JobStates
    choices: dict[str, Any]
    selection: dict[str, Any]
