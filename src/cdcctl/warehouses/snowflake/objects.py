"""The statements with which the owner makes, checks and drops raw tables and views."""

import re

from cdcctl.errors import Unhealthy
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.snowflake import views
from cdcctl.warehouses.snowflake.account import DYNAMIC_SUFFIX, Objects, literal
from cdcctl.warehouses.snowflake.landings import Landing
from cdcctl.warehouses.snowflake.sessions import Session, StatementFailed

# In GET_DDL's text, which shows even the policies that the role may not see. A tag can carry a policy too.
_PROTECTION = re.compile(r"""(?i)'(?:\\.|[^'\\])*+'|"[^"]*+"|\b(WITH\s+(?:(?:\w+\s+){1,2}POLICY|TAG)\b)""")


class Protected(Unhealthy):
    pass


def make_raw(landing: Landing, objects: Objects) -> list[str]:
    raw = objects.raw(landing.raw)
    return [
        # Without the error log, a row that Snowflake rejects leaves no trace.
        f"CREATE TABLE IF NOT EXISTS {raw} (RECORD_METADATA VARIANT, RECORD_CONTENT VARIANT) ERROR_LOGGING = TRUE",
        f"GRANT INSERT ON TABLE {raw} TO ROLE {quote(objects.roles['sink'])}",
    ]


def make_view(landing: Landing, objects: Objects, dynamic_minutes: int) -> list[str]:
    if (query := views.query(landing, objects)) is None:
        return []
    view, dynamic = objects.view(landing.view), objects.view(landing.view + DYNAMIC_SUFFIX)
    reader = quote(objects.reader_role)
    made = [f"CREATE OR REPLACE VIEW {view} COPY GRANTS AS\n{query}", f"GRANT SELECT ON VIEW {view} TO ROLE {reader}"]
    if not dynamic_minutes:
        return [*made, _drop_dynamic(landing, objects)]
    return [
        *made,
        f"CREATE OR REPLACE DYNAMIC TABLE {dynamic} TARGET_LAG = '{dynamic_minutes} minutes' "
        f"WAREHOUSE = {quote(objects.warehouse)} REFRESH_MODE = FULL COPY GRANTS AS SELECT * FROM {view}",
        f"GRANT SELECT ON DYNAMIC TABLE {dynamic} TO ROLE {reader}",
    ]


def require_unprotected(session: Session, landing: Landing, objects: Objects) -> None:
    """Replacing a view keeps its grants and drops its policies, which would show the masked values."""
    for kind, name in (("VIEW", landing.view), ("DYNAMIC_TABLE", landing.view + DYNAMIC_SUFFIX)):
        try:
            definition = session.value(f"SELECT GET_DDL('{kind}', {literal(objects.view(name))})")
        except StatementFailed as error:
            if "does not exist" not in error.said:
                raise
            continue
        if any(_PROTECTION.findall(definition)):
            raise Protected(
                f"{name} has to be replaced, which would drop its policies or tags, so it is left as it is.",
                "Put them on a view of your own that selects from it, and revoke others' access to this one. "
                "Then unset them here.",
            )


def _drop_dynamic(landing: Landing, objects: Objects) -> str:
    return f"DROP DYNAMIC TABLE IF EXISTS {objects.view(landing.view + DYNAMIC_SUFFIX)}"


def drop_raws(names: list[str], objects: Objects) -> list[str]:
    return [f"DROP TABLE IF EXISTS {objects.raw(name)}" for name in names]


def drop(landing: Landing, objects: Objects) -> list[str]:
    view = [_drop_dynamic(landing, objects), f"DROP VIEW IF EXISTS {objects.view(landing.view)}"]
    return view + drop_raws([landing.raw, *landing.former_raws], objects)


def keep_only(landing: Landing, columns: list[str], table: str, objects: Objects) -> list[str]:
    """Has the view show a new table, with these of its columns as they now are."""
    view, kept = objects.view(landing.view), objects.raw(table)
    return [
        f"CREATE TABLE IF NOT EXISTS {kept} AS SELECT {', '.join(map(quote, columns))} FROM {view}",
        f"CREATE OR REPLACE VIEW {view} COPY GRANTS AS SELECT * FROM {kept}",
        _drop_dynamic(landing, objects),
        *drop_raws([raw for raw in (landing.raw, *landing.former_raws) if raw != table], objects),
    ]


def names_in(session: Session, objects: Objects, schema: str) -> set[str]:
    return {row["name"] for row in session.rows(f"SHOW OBJECTS IN SCHEMA {quote(objects.database, schema)}")}


def newly_rejected(session: Session, landing: Landing, objects: Objects) -> int:
    """Rows that Snowflake rejected, beyond those that stopped the table before. This wakes the warehouse."""
    return int(session.value(f"SELECT COUNT(*) FROM {error_table(landing, objects)}")) - landing.rejected


def error_table(landing: Landing, objects: Objects) -> str:
    return f"ERROR_TABLE({objects.raw(landing.raw)})"


def why_rejected(count: int, landing: Landing, objects: Objects) -> str:
    return f"Snowflake rejected {count} of its rows; SELECT * FROM {error_table(landing, objects)} says why"


def landed_before(session: Session, landing: Landing, objects: Objects) -> int:
    """The offset after the last record in the raw table. This wakes the warehouse."""
    return int(session.value(f"SELECT COALESCE(MAX({views.OFFSET}) + 1, 0) FROM {objects.raw(landing.raw)}"))
