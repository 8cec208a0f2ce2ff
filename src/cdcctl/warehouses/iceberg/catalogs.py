"""The catalog: the pipeline's own in SQLite, or the user's. It commits to several tables at once where it can."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy
from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.rest import Endpoint, RestCatalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableRequest, TableIdentifier
from pyiceberg.typedef import Properties

from cdcctl.errors import CdcctlError
from cdcctl.warehouses.iceberg.catalog_table import COMMIT, PIPELINE, CatalogTable, Change
from cdcctl.warehouses.iceberg.names import Name
from cdcctl.warehouses.iceberg.storage import OWN_TABLES, relocated
from cdcctl.warehouses.loading.faults import Outage, RolledBack
from cdcctl.warehouses.loading.layouts import FORMAT

DEFAULT_NAME = "default"
_FORMAT = "cdcctl.format"
_NEW_TABLE = {
    "format-version": "2",
    "write.metadata.previous-versions-max": "10",
    "write.metadata.delete-after-commit.enabled": "true",
    _FORMAT: str(FORMAT),
}
_TRANSACTION = Endpoint.from_string("POST /v1/{prefix}/transactions/commit")
_CONFLICT = 409
_REQUEST_SECONDS = 60
_RELEASED = "none"
# Each of the libraries beneath PyIceberg has errors of its own, and none has a common base.
_THEIR_ERRORS = ("pyiceberg", "sqlalchemy", "requests", "botocore")


@contextmanager
def reaching() -> Iterator[None]:
    """Turns the errors of a catalog or a store into an Outage."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError | sqlite3.Error) and not type(error).__module__.startswith(_THEIR_ERRORS):
            raise
        said = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise Outage(
            f"Iceberg's catalog or storage failed: {said}.",
            "See that both are up, have room, and take the login. The loader goes on by itself.",
        ) from error


def own_properties(folder: Path) -> dict[str, str]:
    return {"type": "sql", "uri": f"sqlite:///{folder}/iceberg/catalog.db", "warehouse": f"{folder / OWN_TABLES}"}


class Catalog:
    def __init__(self, given: Mapping[str, Any], folder: Path, pipeline: str) -> None:
        """With no properties given, it is the one in the folder."""
        self._pipeline = pipeline
        self._folder = None if given else folder
        if given:
            self._catalog = load_catalog(**given)
            if isinstance(self._catalog, RestCatalog):
                # PyIceberg would wait for ever.
                session: Any = self._catalog._session
                session.request = partial(session.request, timeout=_REQUEST_SECONDS)
        else:
            (folder / OWN_TABLES).mkdir(parents=True, exist_ok=True)
            self._catalog = own = SqlCatalog(DEFAULT_NAME, **own_properties(folder))
            self._follow_move(own)

    def _follow_move(self, own: SqlCatalog) -> None:
        column = IcebergTables.metadata_location
        with own.engine.begin() as connection:
            for location in connection.scalars(sqlalchemy.select(column)).all():
                if (now := relocated(location or "", self._folder)) != location:
                    connection.execute(sqlalchemy.update(IcebergTables).where(column == location).values({column: now}))

    def close(self) -> None:
        self._catalog.close()

    def check(self) -> None:
        self._catalog.list_namespaces()

    def load(self, name: Name) -> CatalogTable | None:
        try:
            table = CatalogTable(self._catalog.load_table(name), self._folder)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None
        if (found := int(table.metadata.properties.get(_FORMAT, 0))) > FORMAT:
            raise CdcctlError(f"The warehouse is of format {found}, newer than this cdcctl reads.", "Upgrade cdcctl.")
        return table

    def is_own(self, table: CatalogTable) -> bool:
        return table.metadata.properties.get(PIPELINE) == self._pipeline

    def load_own(self, name: Name) -> CatalogTable | None:
        table = self.load(name)
        return table if table and self.is_own(table) else None

    def is_free(self, table: CatalogTable | None) -> bool:
        return table is None or table.metadata.properties.get(PIPELINE) in (_RELEASED, self._pipeline)

    def release(self, name: Name) -> None:
        if table := self.load_own(name):
            self.commit([table.change([], {PIPELINE: _RELEASED, COMMIT: _RELEASED})])

    @property
    def ownership(self) -> Properties:
        return {PIPELINE: self._pipeline}

    def create(self, name: Name, schema: Schema) -> CatalogTable:
        if not self._catalog.namespace_exists(name[:1]):
            self._catalog.create_namespace_if_not_exists(name[:1])
        table = CatalogTable(
            self._catalog.create_table(name, schema, properties=_NEW_TABLE | self.ownership), self._folder
        )
        if isinstance(self._catalog, SqlCatalog):
            table.storage.written(table.loaded.metadata_location)
            table.storage.sync()
        return table

    def drop(self, table: CatalogTable) -> None:
        self._catalog.drop_table(table.loaded.name())

    def commit(self, changes: Sequence[Change]) -> None:
        """In their order, where it takes several steps. After an Outage, any of them may have been made."""
        for change in changes:
            change.table.storage.sync()
        catalog, done = self._catalog, 0
        try:
            if isinstance(catalog, SqlCatalog):
                _commit_in_sql(catalog, changes)
            elif isinstance(catalog, RestCatalog) and _TRANSACTION in catalog._supported_endpoints and len(changes) > 1:
                _commit_by_rest(catalog, changes)
            else:
                for change in changes:
                    catalog.commit_table(change.table.loaded, change.requirements, change.updates)
                    done += 1
        except exceptions.CommitFailedException as conflict:
            if done:
                raise
            raise RolledBack(f"Another program has changed a table: {conflict}") from conflict


def _commit_in_sql(catalog: SqlCatalog, changes: Sequence[Change]) -> None:
    """As PyIceberg commits to one table, but with all their rows in one transaction."""
    swaps = []
    for change in changes:
        loaded, storage = change.table.loaded, change.table.storage
        staged = catalog._update_and_stage_table(loaded, loaded.name(), change.requirements, change.updates)
        ToOutputFile.table_metadata(staged.metadata, storage.new_output(staged.metadata_location))
        storage.sync()
        swaps.append(
            sqlalchemy.update(IcebergTables)
            .filter_by(
                catalog_name=catalog.name,
                table_namespace=change.table.name[0],
                table_name=change.table.name[1],
                metadata_location=loaded.metadata_location,
            )
            .values(metadata_location=staged.metadata_location, previous_metadata_location=loaded.metadata_location)
        )
    with catalog.engine.begin() as connection:
        if not all(connection.execute(swap).rowcount for swap in swaps):
            raise exceptions.CommitFailedException("it has newer metadata")


def _commit_by_rest(catalog: RestCatalog, changes: Sequence[Change]) -> None:
    requests = (
        CommitTableRequest(
            identifier=TableIdentifier(namespace=change.table.name[:1], name=change.table.name[1]),
            requirements=change.requirements,
            updates=change.updates,
        )
        for change in changes
    )
    body = json.dumps({"table-changes": [json.loads(request.model_dump_json()) for request in requests]})
    response = catalog._session.post(catalog.url("transactions/commit"), data=body)
    if response.status_code == _CONFLICT:
        # Some servers check all the tables first, and then commit them one by one. So it is not known which were.
        raise exceptions.CommitStateUnknownException("another program has changed a table")
    if not response.ok:
        raise exceptions.CommitStateUnknownException(f"{response.status_code} {response.text[:500]}")
