"""Builds a pipeline's parts from its folder. Only commands hold all of it: they hand each part what it needs."""

import pkgutil
from functools import cached_property
from pathlib import Path

from cdcctl.folder.home import Home
from cdcctl.kinds import RUNTIMES, WAREHOUSES
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.compose import compose_engine
from cdcctl.runtimes.workload import Workload
from cdcctl.warehouses.base import Warehouse


def warehouse_class(kind: str) -> type[Warehouse]:
    found: type[Warehouse] = pkgutil.resolve_name(WAREHOUSES[kind])
    return found


def runtime_class(kind: str | None) -> type[Runtime]:
    found: type[Runtime] = pkgutil.resolve_name(RUNTIMES[kind or "local"])
    return found


def default_runtime() -> str:
    return compose_engine.default_runtime()


class Pipeline:
    def __init__(self, home: Home) -> None:
        self.home = home

    @classmethod
    def at(cls, path: Path) -> "Pipeline":
        return cls(Home.of_pipeline(path))

    @cached_property
    def runtime(self) -> Runtime:
        settings = self.home.settings
        return runtime_class(settings.runtime)(self.home, settings, warehouse_class(settings.warehouse).additions)

    @cached_property
    def warehouse(self) -> Warehouse:
        return warehouse_class(self.home.settings.warehouse)(self.home, self.runtime)

    @cached_property
    def former_warehouses(self) -> list[Warehouse]:
        """The other kinds, which the pipeline may have used before."""
        others = (kind for kind in WAREHOUSES if kind != self.home.settings.warehouse)
        return [warehouse_class(kind)(self.home, self.runtime) for kind in others]

    @property
    def workload(self) -> Workload:
        from cdcctl.source import source_connector

        home, runtime, warehouse = self.home, self.runtime, self.warehouse
        return Workload(
            source_connector=source_connector.NAME,
            source_class=source_connector.CONNECTOR_CLASS,
            source_config=lambda files: source_connector.config(home, runtime, "", files),
            sinks=list(warehouse.sinks().values()),
            sink_classes=warehouse.sink_classes,
            secret_files=lambda: source_connector.secret_files(home, runtime) | warehouse.secret_files(),
        )

    def rebuilt(self) -> tuple[Runtime, Warehouse]:
        """For a command that outlasts an `up`."""
        anew = Pipeline.at(self.home.path)
        return anew.runtime, anew.warehouse
