"""What a pipeline asks of services that are not its own, and whether they can give it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cdcctl.checks import Check
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable


@dataclass(frozen=True)
class Workload:
    source_connector: str
    source_class: str
    # For these files of secrets.
    source_config: Callable[[Mapping[str, bytes]], dict[str, str]]
    sinks: list[str]
    # Of the sinks' connectors, with what people call each.
    sink_classes: Mapping[str, str]
    secret_files: Callable[[], dict[str, bytes]]

    @property
    def connectors(self) -> list[str]:
        return [self.source_connector, *self.sinks]


@dataclass(frozen=True)
class NewTable:
    schema: str
    name: str
    keyed: bool


@dataclass(frozen=True)
class Acl:
    resource: Literal["topic", "group", "transactional-id"]
    # It covers every name that starts so.
    prefix: str
    operations: tuple[str, ...]


@dataclass(frozen=True)
class Needs:
    topics: list[str]
    subjects: list[str]
    connectors: list[str]
    acls: list[Acl]
    # Whose ACLs they are.
    principals: str


@dataclass
class Findings:
    checks: list[Check] = field(default_factory=list)
    unreachable: bool = False

    def require_sound(self) -> None:
        if failure := self.failure():
            raise failure

    def failure(self) -> CdcctlError | None:
        if problems := [check for check in self.checks if check.status == "problem"]:
            return (Unreachable if self.unreachable else Unhealthy)(
                "\n".join(["The clusters are not ready.", *(f"{check.name}: {check.detail}" for check in problems)]),
                "\n".join(dict.fromkeys(check.fix for check in problems)),
            )
        return None
