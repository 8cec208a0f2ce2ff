"""Builds a pipeline's parts from its folder. Only commands hold all of it: they hand each part what it needs."""

from __future__ import annotations

import pkgutil
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cdcctl.errors import UsageError
from cdcctl.folder.config import Secrets
from cdcctl.folder.home import Home
from cdcctl.kinds import RUNTIMES, WAREHOUSES
from cdcctl.runtimes.compose import compose_engine
from cdcctl.runtimes.workload import Workload
from cdcctl.settings import Settings

if TYPE_CHECKING:
    from cdcctl.runtimes.base import Runtime
    from cdcctl.runtimes.services import Additions
    from cdcctl.warehouses.base import Warehouse


def warehouse_class(kind: str) -> type[Warehouse]:
    found: type[Warehouse] = pkgutil.resolve_name(WAREHOUSES[kind])
    return found


def runtime_class(kind: str | None) -> type[Runtime]:
    found: type[Runtime] = pkgutil.resolve_name(RUNTIMES[kind or "local"])
    return found


def additions(settings: Settings, secrets: Secrets) -> Additions:
    from cdcctl.runtimes.services import Additions

    return Additions.together(warehouse_class(kind).additions(secrets) for kind in settings.warehouse)


def default_runtime() -> str:
    return compose_engine.default_runtime()


class Pipeline:
    def __init__(self, home: Home) -> None:
        self.home = home

    @classmethod
    def at(cls, path: Path) -> Pipeline:
        return cls(Home.of_pipeline(path))

    @cached_property
    def runtime(self) -> Runtime:
        settings = self.home.settings
        return runtime_class(settings.runtime)(self.home, settings, additions(settings, self.home.secrets.read()))

    @cached_property
    def warehouses(self) -> list[Warehouse]:
        return [warehouse_class(kind)(self.home, self.runtime) for kind in self.home.settings.warehouse]

    def warehouse(self, kind: str | None = None) -> Warehouse:
        """Without a kind, the first."""
        kinds = self.home.settings.warehouse
        if kind is not None and kind.lower() not in kinds:
            add = " ".join(f"--warehouse {each}" for each in (*kinds, kind.lower()))
            raise UsageError(
                f"This pipeline has no warehouse {kind}. It has {', '.join(kinds)}.",
                f"To add it, run `cdcctl up {add}`." if kind.lower() in WAREHOUSES else "Name one of those.",
            )
        return self.warehouses[kinds.index(kind.lower()) if kind else 0]

    @cached_property
    def former_warehouses(self) -> list[Warehouse]:
        """The other kinds, which the pipeline may have used before."""
        others = (kind for kind in WAREHOUSES if kind not in self.home.settings.warehouse)
        return [warehouse_class(kind)(self.home, self.runtime) for kind in others]

    @property
    def workload(self) -> Workload:
        from cdcctl.source import source_connector

        home, runtime, warehouses = self.home, self.runtime, self.warehouses

        def secret_files() -> dict[str, bytes]:
            of_sinks = {name: content for each in warehouses for name, content in each.secret_files().items()}
            return source_connector.secret_files(home, runtime) | of_sinks

        return Workload(
            source_connector=source_connector.NAME,
            source_class=source_connector.CONNECTOR_CLASS,
            source_config=lambda files: source_connector.config(home, runtime, "", files),
            sinks=[name for each in warehouses for name in each.sinks().values()],
            sink_classes={name: title for each in warehouses for name, title in each.sink_classes.items()},
            secret_files=secret_files,
        )

    def rebuilt(self) -> tuple[Runtime, list[Warehouse]]:
        """For a command that outlasts an `up`."""
        anew = Pipeline.at(self.home.path)
        return anew.runtime, anew.warehouses
