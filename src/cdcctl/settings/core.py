"""The settings of the source, the warehouse and the services."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, SecretStr

from cdcctl.kinds import RUNTIMES, WAREHOUSES
from cdcctl.settings.tables import TableRules
from cdcctl.settings.types import Folder, HashKey, Image, Partitions, Patterns, Port, SnowflakeName, one_of, some_of

DEMO_POSTGRES = "18.6"


class CoreSettings(BaseModel, defer_build=True):
    home: Folder = Field(Path(".cdcctl"), description="The pipeline's folder.")
    cache: Folder | None = Field(None, description="Where downloads are kept; unset, the user's cache folder.")
    runtime: Annotated[str, one_of(RUNTIMES)] | None = Field(
        None, description="Where the services run: local, compose or external; unset, compose where Docker answers."
    )
    warehouse: Annotated[Patterns, some_of(WAREHOUSES)] = Field(
        ["duckdb"],
        description=f"Where the copy lives: one or more of {', '.join(WAREHOUSES)}. Commands read the first.",
    )
    postgres_warehouse_url: SecretStr | None = Field(
        None, description="Your own Postgres to keep the tables in, as a URL or libpq keywords; unset, cdcctl runs one."
    )
    schema_prefix: str = Field(
        "",
        pattern=r"^([a-z][a-z0-9_]{0,23})?$",
        description="Starts each schema's name in Postgres and Iceberg, so that pipelines can share a warehouse.",
    )
    iceberg_catalog: str | None = Field(
        None, description="A catalog's name in PyIceberg's config; unset, the tables are in the pipeline's folder."
    )
    iceberg_commit_seconds: float = Field(
        30, ge=0, le=3600, description="The least time between commits to Iceberg, while no `wait` asks for one."
    )
    iceberg_snapshots: int = Field(
        100, ge=2, le=10_000, description="How many snapshots of each Iceberg table are kept, at least."
    )
    iceberg_partitions: Partitions = Field(
        [], description="Patterns of columns to partition by, each alone or in year(), month(), day() or hour()."
    )

    source: SecretStr | None = Field(None, description="The source's URL or libpq keywords; unset, the demo shop.")
    source_password: SecretStr | None = Field(None, description="The source's password, where its URL has none.")
    standby: str | None = Field(
        None,
        pattern=r"^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:([1-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}))?$",
        description="The host, or host:port, of a standby that copies and `verify` read in place of the primary.",
    )
    tables: Patterns = Field([], description="Patterns of the tables to follow; unset, all of them.")
    exclude: Patterns = Field([], description="Patterns of tables to leave out.")
    exclude_columns: Patterns = Field([], description="Patterns of columns whose values go nowhere.")
    hash_columns: Patterns = Field([], description="Patterns of columns that are replaced by a keyed hash.")
    hash_key: HashKey | None = Field(
        None, description="The key of the hashes, for pipelines that must have the same; unset, a random one."
    )
    table_rules: dict[str, TableRules] = Field({}, description="By a pattern of tables: their columns and rows.")
    history: Patterns = Field([], description="Patterns of the tables, with keys, whose every version is kept.")
    history_days: float = Field(
        0, ge=0, le=36500, description="Days for which an ended version is kept; 0 is for ever."
    )
    keep_dropped_partitions: Patterns = Field(
        [], description="Patterns of the tables whose dropped and detached partitions keep their rows in the warehouse."
    )
    publication: str | None = Field(
        None,
        pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,62}$",
        description="A publication to use. One that exists is never changed; otherwise cdcctl makes and owns it.",
    )
    allow_unlimited_wal: bool = Field(False, description="Accept a remote source that sets no limit on a slot's WAL.")

    topic_prefix: str = Field("cdc", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$", description="Starts topics' names.")
    retention_days: float = Field(
        7, ge=0, le=36500, description="Days of records kept in the topics, behind the slowest reader."
    )
    truncate_events: bool = Field(
        True, description="Write truncates to the topics. Off, for consumers that refuse them, a TRUNCATE costs a copy."
    )
    copy_rows_per_second: int = Field(
        0, ge=0, le=10**9, description="Limits how fast tables are copied; 0 is no limit."
    )
    heal_max_gb: float = Field(
        10, ge=0, description="After a fault, larger tables that need a new copy wait for `table resync`."
    )
    connect_heap_mb: int = Field(1536, ge=256, description="The most heap that Kafka Connect may take.")
    loader_memory_mb: int = Field(
        768, ge=128, description="The memory that DuckDB may take before it spills to disk. It keeps 40% as a cache."
    )

    snowflake_account: str | None = Field(None, description="The account, in any form; unset, the administrator's.")
    snowflake_connection: str | None = Field(None, description="The administrator's connection in connections.toml.")
    snowflake_key_passphrase: SecretStr | None = Field(None, description="Encrypts new keys, and opens them.")
    snowflake_database: SnowflakeName = Field("CDC_PIPELINE", description="The database in Snowflake.")
    snowflake_schema: SnowflakeName = Field("REALTIME", description="The views' schema; the raw tables' adds _RAW.")
    snowflake_warehouse: SnowflakeName = Field("CDC_WAREHOUSE", description="The warehouse that queries run on.")
    snowflake_user: SnowflakeName = Field("CDC_KAFKA_USER", description="The sink's service user.")
    snowflake_role: SnowflakeName = Field("CDC_KAFKA_ROLE", description="The sink's role, which may only insert.")
    snowflake_owner_user: SnowflakeName = Field("CDC_OWNER_USER", description="The keeper's service user.")
    snowflake_owner_role: SnowflakeName = Field("CDC_OWNER_ROLE", description="The role that owns tables and views.")
    snowflake_reader_user: SnowflakeName = Field("CDC_READER_USER", description="The service user of `query`.")
    snowflake_reader_role: SnowflakeName = Field("CDC_READER_ROLE", description="The role of `query`, and of analysts.")
    snowflake_compact_hours: float = Field(
        1, ge=0, description="Hours between merges, which set the cost; 0 never merges, and keeps every raw row."
    )
    snowflake_audit_hours: float = Field(
        6, gt=0, description="The most hours between looks for rows that Snowflake rejected."
    )
    snowflake_connector_version: str = Field(
        "4.1.0", pattern=r"^[0-9][A-Za-z0-9.-]*$", description="The version of Snowflake's connector to fetch."
    )
    snowflake_connector_jar: Folder | None = Field(None, description="A jar of that connector, in place of fetching.")

    java_home: Folder | None = Field(None, description="A JDK, 21 or newer; unset, one is found or fetched.")
    postgres_bin: Folder | None = Field(
        None, description="Postgres's programs, for cdcctl's own servers; unset, found or fetched."
    )
    java_image: Image = Field("eclipse-temurin:25.0.4_7-jre-noble", description="Under Compose, the Java base image.")
    postgres_image: Image = Field(f"postgres:{DEMO_POSTGRES}-trixie", description="Under Compose, Postgres's image.")
    maven_url: str | None = Field(None, pattern=r"^(https?)://", description="A mirror of Maven Central.")
    conda_channel: str = Field("conda-forge", description="conda-forge, or the URL of a mirror of it.")

    postgres_port: Port | None = Field(None, description="The demo database's port; unset, 5432 or a free one.")
    postgres_warehouse_port: Port | None = Field(
        None, description="The port of cdcctl's own Postgres warehouse; unset, 5433 or a free one."
    )
    kafka_port: Port | None = Field(None, description="Kafka's port; unset, 9092 or a free one.")
    registry_port: Port | None = Field(None, description="The schema registry's port; unset, 8081 or a free one.")
    connect_port: Port | None = Field(None, description="Kafka Connect's port; unset, 8083 or a free one.")
    flink_port: Port | None = Field(None, description="The port of Flink's pages and API; unset, 8082 or a free one.")
