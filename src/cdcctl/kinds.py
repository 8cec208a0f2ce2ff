"""The warehouses and runtimes that there are, and the class of each. A class is imported when it is needed."""

WAREHOUSES = {
    "duckdb": "cdcctl.warehouses.duckdb.warehouse:DuckDB",
    "postgres": "cdcctl.warehouses.postgres.warehouse:Postgres",
    "iceberg": "cdcctl.warehouses.iceberg.warehouse:Iceberg",
    "snowflake": "cdcctl.warehouses.snowflake.warehouse:Snowflake",
}
# The service that writes to each of those that cdcctl loads itself.
LOADERS = {"duckdb": "loader", "postgres": "postgres-loader", "iceberg": "iceberg-loader"}
RUNTIMES = {
    "local": "cdcctl.runtimes.local.runtime:LocalRuntime",
    "compose": "cdcctl.runtimes.compose.runtime:ComposeRuntime",
    "external": "cdcctl.runtimes.external.runtime:ExternalRuntime",
}
