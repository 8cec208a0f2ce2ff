"""Translates queries against a real Postgres, without a pipeline."""

from cdcctl.clients import postgres
from cdcctl.jobs.dialect import job_files
from cdcctl.jobs.dialect.postgres import translation
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.qualifying import Qualifier
from cdcctl.source import catalog
from cdcctl.tables import schema


class Translator:
    def __init__(self, server, database="postgres", hidden=None):
        self.connection = postgres.connect(postgres.resolve(server.url(database)))
        self.tables = {}
        for oid, table in (
            catalog.Catalog().read(self.connection, catalog.list_tables(self.connection).values()).items()
        ):
            names = {"schema_name": table.schema_name, "name": table.name}
            route = schema.TableRoute(id=oid, **names, topic="t", target_schema="s", target_name="t")
            treatments = {column.number: (hidden or {}).get(column.name, "keep") for column in table.columns}
            described = schema.describe(
                route, table, schema.name_columns(table, {}), treatments, version=1, generation=1
            )
            self.tables[table.schema_name, table.name] = described
        self.catalog = Catalog(self.connection)

    def __call__(self, sql, **jobs):
        return translation.translate(job_files.parse(sql, "q.sql"), Qualifier(self.catalog, self.tables, (), jobs))
