"""The views that are no one table's: the newest watermark, the commits' times, and those of the schema `_CDC`."""

from cdcctl.tables.patterns import quote
from cdcctl.value import digest
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.account import Objects, literal
from cdcctl.warehouses.snowflake.changes import JSON, KEY, OFFSET
from cdcctl.warehouses.snowflake.landings import Landings
from cdcctl.warehouses.snowflake.owner import Owner

# The keys of the two kinds of record in the watermarks' topic.
WATERMARK, TIMES = "watermark", "times"


def queries(state: Landings, names: Objects) -> dict[str, str]:
    assert state.watermarks is not None
    raws = [*state.former_watermarks, state.watermarks.raw]

    def records(key: str) -> str:
        return " UNION ALL ".join(
            f"SELECT {at} AS era, {OFFSET} AS pos, {JSON} AS body FROM {names.raw(raw)} WHERE {KEY} = '{key}'"
            for at, raw in enumerate(raws)
        )

    newest = f"SELECT body FROM ({records(WATERMARK)}) AS records ORDER BY era DESC, pos DESC LIMIT 1"
    stands_at = """NULLIF(COALESCE(listed.value:"micros"::BIGINT, watermark:"micros"::BIGINT), 0)"""
    return {
        names.watermark: f"SELECT PARSE_JSON(body) AS watermark FROM ({newest}) AS newest",
        names.times: 'SELECT listed.value:"lsn"::BIGINT AS lsn, MIN(listed.value:"micros"::BIGINT) AS micros '
        f"FROM ({records(TIMES)}) AS records, LATERAL FLATTEN(INPUT => PARSE_JSON(body)) AS listed GROUP BY 1",
        names.tables: f"SELECT {literal(names.schema)} AS table_schema, "
        'listed.value:"view"::VARCHAR AS table_name, listed.value:"state"::VARCHAR AS state, '
        f"{types.moment(stands_at)} AS committed_at "
        f"""FROM {names.watermark}, LATERAL FLATTEN(INPUT => watermark:"tables") AS listed""",
        names.history_gaps: _gaps(state, names),
    }


def _gaps(state: Landings, names: Objects) -> str:
    rows = [
        f"({literal(landing.view)}, {after}, {until})"
        for landing in state.topics.values()
        for after, until in (landing.history.gaps if landing.history else ())
    ]
    return (
        f"SELECT {literal(names.schema)} AS table_schema, table_name, "
        f"{types.moment('NULLIF(began, 0)')} AS starts_after, {types.moment('ended')} AS ends_at "
        f"""FROM (VALUES {", ".join(["('', 0, 0)", *rows])}) AS gaps (table_name, began, ended) WHERE ended > 0"""
    )


def show(owner: Owner) -> None:
    names = owner.names
    for view, query in queries(owner.state, names).items():
        if owner.state.views.get(view) != digest(query):
            owner.run(f"CREATE OR REPLACE VIEW {view} COPY GRANTS AS {query}")
            if view in (names.tables, names.history_gaps):
                owner.run(f"GRANT SELECT ON VIEW {view} TO ROLE {quote(names.roles['reader'])}")
            owner.state.views[view] = digest(query)
