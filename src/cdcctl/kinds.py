"""The warehouses and runtimes that there are, and the class of each. A class is imported when it is needed."""

WAREHOUSES = {
    "duckdb": "cdcctl.warehouses.duckdb.warehouse:DuckDB",
    "snowflake": "cdcctl.warehouses.snowflake.warehouse:Snowflake",
}
RUNTIMES = {
    "local": "cdcctl.runtimes.local.runtime:LocalRuntime",
    "compose": "cdcctl.runtimes.compose.runtime:ComposeRuntime",
    "external": "cdcctl.runtimes.external.runtime:ExternalRuntime",
}
