"""Sessions in Snowflake, and what its errors mean for the user."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from cdcctl.errors import CdcctlError, Unhealthy, Unreachable, UsageError
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.snowflake.account import NO_PROBES, Account, Objects, literal, parse_account

_LOGIN_SECONDS = 20
# The driver would try a call again for ever. The same limit cancels a statement, so it is long where one may be.
KEEPER_SECONDS, QUERY_SECONDS = 300, 6 * 3600
TAG = "cdcctl"
_SESSION = {"CLIENT_TELEMETRY_ENABLED": False, "QUERY_TAG": TAG}
# An account's own defaults must not change what cdcctl's statements mean.
_SERVICE_SESSION = {"TIMEZONE": "UTC", "AUTOCOMMIT": True, "QUOTED_IDENTIFIERS_IGNORE_CASE": False}
_BOOTSTRAP = "`cdcctl snowflake bootstrap` makes and grants what is missing."
_CAUSES: list[tuple[str, type[CdcctlError], str, str]] = [
    (
        r"trial has ended|trial.* expired|suspended due to lack of payment",
        Unhealthy,
        "The Snowflake account is suspended: its trial has ended, or a payment is missing.",
        "Add billing details in Snowsight, or go back with `cdcctl up --warehouse duckdb`.",
    ),
    (
        r"JWT token is invalid",
        Unhealthy,
        "Snowflake does not accept the key: the user has another one, or is not in this account.",
        "Check CDCCTL_SNOWFLAKE_ACCOUNT and this machine's clock. `cdcctl snowflake bootstrap` registers the keys.",
    ),
    (
        r"resource monitor",
        Unhealthy,
        "A resource monitor keeps the warehouse from running.",
        "Have an administrator raise its quota.",
    ),
    (
        r"not authorized|Insufficient privileges|is not granted|not assigned to|No active warehouse"
        r"|Object does not exist, or operation",
        Unhealthy,
        "An object or a grant is missing in Snowflake.",
        _BOOTSTRAP,
    ),
]


def explain(said: str) -> CdcctlError | None:
    """For Snowflake's own words, from the driver or from the connector."""
    for pattern, kind, cause, fix in _CAUSES:
        if re.search(pattern, said, re.IGNORECASE):
            return kind(f"{cause} It said: {said}", fix)
    return None


def _said(error: Exception) -> str:
    return " ".join(str(getattr(error, "raw_msg", None) or error).split())


def _driver() -> Any:
    os.environ.update(NO_PROBES)
    # It logs whole requests when they fail, and each failure is reported anyway.
    logging.getLogger("snowflake.connector").setLevel(logging.CRITICAL)
    import snowflake.connector

    return snowflake.connector


class StatementFailed(CdcctlError):
    def __init__(self, said: str) -> None:
        known = explain(said)
        super().__init__(
            known.message if known else f"Snowflake refused a statement: {said}", known.fix if known else ""
        )
        self.exit_code = known.exit_code if known else CdcctlError.exit_code
        self.said = said


class Session:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """An open transaction is rolled back."""
        with suppress(_driver().Error):
            self._connection.close(retry=False)

    @property
    def account(self) -> Account:
        host, port = self._connection.host, self._connection.port
        return parse_account(f"{host}:{port}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        errors = _driver().errors
        try:
            yield
        except errors.ProgrammingError as error:
            raise StatementFailed(_said(error)) from None
        except errors.Error as error:
            raise explain(_said(error)) or Unreachable(
                f"Snowflake stopped answering: {_said(error)}", "Check the network, then try again."
            ) from None

    def run(self, statement: str) -> Any:
        """Returns the driver's cursor."""
        with self.explained():
            return self._connection.cursor().execute(statement)

    def rows(self, statement: str) -> list[dict[str, Any]]:
        cursor = self.run(statement)
        with self.explained():
            return [dict(zip((column.name.lower() for column in cursor.description), r, strict=True)) for r in cursor]

    def value(self, query: str) -> Any:
        """The first, which for a DELETE is the number of rows."""
        (row,) = self.rows(query)
        return next(iter(row.values()))

    def find(self, kind: str, name: str, within: str = "") -> dict[str, Any] | None:
        """An object's row in SHOW, which needs no warehouse. LIKE alone would take _ for any letter."""
        rows = self.rows(f"SHOW {kind}S LIKE {literal(name)} {within}".strip())
        return next((row for row in rows if row["name"] == name), None)

    def key_slots(self, user: str) -> dict[str, str | None]:
        """The fingerprint in each of a user's two slots."""
        properties = {row["property"]: row["value"] for row in self.rows(f"DESC USER {quote(user)}")}
        found = {slot: properties.get(f"{slot}_FP") for slot in ("RSA_PUBLIC_KEY", "RSA_PUBLIC_KEY_2")}
        return {slot: None if value in ("", "null") else value for slot, value in found.items()}


def _connect(who: str, where: str, **options: Any) -> Session:
    driver = _driver()
    try:
        return Session(driver.connect(application="cdcctl", log_imported_packages_in_telemetry=False, **options))
    except driver.Error as error:
        said = _said(error)
        if known := explain(said):
            raise type(known)(f"{who} cannot log in. {known.message}", known.fix) from None
        if type(error) in (driver.errors.DatabaseError, driver.errors.ProgrammingError):
            raise Unhealthy(f"{who} cannot log in. Snowflake said: {said}", f"Check {where}.") from None
        raise Unreachable(
            f"{who} cannot log in: no Snowflake account answers at that address. The driver said: {said}",
            f"Check {where}, and the network.",
        ) from None


def key_token(account: Account, user: str, key: bytes) -> str:
    """A JWT for Snowflake's REST APIs."""
    return str(_driver().auth.AuthByKeyPair(private_key=key).prepare(account=account.name, user=user))


def log_in(
    account: Account, user: str, key: bytes, role: str, objects: Objects | None, purpose: str, seconds: int
) -> Session:
    """As a service user. Naming a warehouse does not wake it."""
    place = {"database": objects.database, "schema": objects.schema, "warehouse": objects.warehouse} if objects else {}
    return _connect(
        user,
        f"CDCCTL_SNOWFLAKE_ACCOUNT, which points at {account.host}",
        account=account.name,
        host=account.host,
        port=account.port,
        protocol=account.scheme,
        user=user,
        private_key=key,
        role=role,
        login_timeout=_LOGIN_SECONDS,
        network_timeout=seconds,
        session_parameters=_SESSION | _SERVICE_SESSION | {"QUERY_TAG": f"{TAG} {purpose}"},
        **place,
    )


def log_in_as_admin(name: str | None) -> Session:
    """By a connection in connections.toml, in whichever way that authenticates."""
    driver = _driver()
    try:
        config = driver.config_manager.CONFIG_MANAGER
        known, name = config["connections"], name or config["default_connection_name"]
    except driver.Error as error:
        raise UsageError(f"Snowflake's connections cannot be read: {_said(error)}", "Correct that file.") from None
    if name not in known:
        raise UsageError(
            f"connections.toml has no connection {name}; it has {', '.join(known) or 'none'}.",
            "Add an administrator's to ~/.snowflake/connections.toml, and name it with --connection. "
            "Bootstrap can do without: its --dry-run prints SQL for a worksheet.",
        )
    return _connect(
        f"The connection {name}",
        f"[{name}] in connections.toml",
        connection_name=name,
        network_timeout=KEEPER_SECONDS,
        session_parameters=_SESSION,
    )
