"""The standby that copies and comparisons read, where the user names one."""

import psycopg
from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from cdcctl import hosts
from cdcctl.checks import Finding
from cdcctl.clients import postgres
from cdcctl.clients.postgres import Connection, Parameters, value
from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.source import replication

_REPLAY_SECONDS = 600
_FIX = "Name a standby of this source in CDCCTL_STANDBY, or unset that."


def to_read(primary: Connection, source: Parameters, address: str | None) -> Parameters | None:
    """None if the primary is to be read: none is named, or the one that is has been promoted."""
    if address is None:
        return None
    parameters, now = hosts.elsewhere(source, address), replication.source_state(primary, "")
    with postgres.connect(parameters, plain=True) as standby:
        if not value(standby, "SELECT pg_is_in_recovery()"):
            return None
    system_id, timeline, *_ = replication.command(parameters, "IDENTIFY_SYSTEM")
    if f"{system_id}/{timeline}" != now.identity:
        raise Unhealthy(f"The standby at {address} follows another primary than the source.", _FIX)
    return parameters


def await_replay(primary: Connection, standby: Connection) -> None:
    lsn = value(primary, "SELECT pg_current_wal_flush_lsn()")
    patiently = Retrying(
        retry=retry_if_not_result(bool),
        wait=wait_fixed(0.05),
        stop=stop_after_delay(_REPLAY_SECONDS),
        retry_error_callback=lambda _: False,
    )
    if not patiently(value, standby, "SELECT pg_is_in_recovery() AND pg_last_wal_replay_lsn() >= %s::pg_lsn", lsn):
        raise Unhealthy(f"The standby has not caught up within {_REPLAY_SECONDS} s.", f"See to its replay. {_FIX}")


def check(primary: Connection, source: Parameters, address: str) -> Finding:
    try:
        parameters = to_read(primary, source, address)
    except Unhealthy as error:
        return "problem", error.message, error.fix
    except (CdcctlError, psycopg.Error) as error:
        return "warning", f"Copies and `verify` wait for the standby. {postgres.first_line(error)}.", _FIX
    if parameters is None:
        return "warning", f"{address} is no standby, so copies and `verify` read the primary.", _FIX
    with postgres.connect(parameters, plain=True) as standby:
        if value(standby, "SHOW hot_standby_feedback") == "off":
            return "warning", "The standby may cancel a long read.", "On the standby, set hot_standby_feedback = on."
    return "ok", f"Copies and `verify` read {address}.", ""
