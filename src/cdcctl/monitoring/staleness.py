"""Warns of the tables that a query names, and that do not show the present."""

import re
import time

from cdcctl.folder.home import Home


def warnings(home: Home, kind: str, sql: str, as_of: str | None) -> list[str]:
    """It goes by the words of the text, so it works for every warehouse, and may name a table too many."""
    found, is_running = [], home.is_running()
    for table in home.report.read().of(kind).tables if as_of is None else ():
        name = re.escape(table.target_name.replace('"', '""'))
        schemas = re.findall(rf'(?:(\w+)"?\s*\.\s*"?|(?<![\w$])){name}(?![\w$])', sql, re.IGNORECASE)
        if not any(table.target_schema.lower().endswith(schema.lower()) for schema in schemas):
            continue
        age = time.time() - table.settled_at if table.settled_at else 0
        if table.state == "copying":
            found.append(f"{table.label} is being copied, and shows its rows from before that.")
        elif table.state != "live":
            found.append(f"{table.label} is {table.state}, and shows its last rows. {table.reason or ''}".strip())
        elif age > home.report.read().stale_after(home.settings.alert_stale_seconds) or not is_running:
            why = "" if is_running else ": the pipeline is stopped"
            found.append(f"{table.label} is stale{why}. It was last known to be current {age:,.0f} s ago.")
    return found
