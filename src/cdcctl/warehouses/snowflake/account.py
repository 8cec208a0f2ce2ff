"""Snowflake's addresses, names and literals."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from cdcctl.errors import UsageError
from cdcctl.settings import Settings
from cdcctl.tables.names import free
from cdcctl.tables.patterns import quote

# The service users: the connector's, the one that owns the tables and views, and the one that runs `query`.
Holder = Literal["sink", "owner", "reader"]
HOLDERS: tuple[Holder, ...] = ("sink", "owner", "reader")
# Unless told so, Snowflake's drivers probe the metadata addresses of every cloud at each login.
NO_PROBES = {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}

_DOMAIN = re.compile(r"\.(snowflakecomputing\.(?:com|cn))$")
_IDENTIFIER = re.compile(r"[a-z0-9][a-z0-9_-]*(\.[a-z0-9][a-z0-9-]*){0,3}")
_CLOUDS = ("aws", "azure", "gcp", "privatelink")
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
# Snowflake refuses these as columns' names in upper case, even in quotes.
_REFUSED = {
    *("CONSTRAINT", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER"),
    *("LOCALTIME", "LOCALTIMESTAMP"),
}


@dataclass(frozen=True)
class Account:
    name: str
    host: str
    port: int = 443
    scheme: str = "https"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}"


def parse_account(text: str) -> Account:
    """From an identifier, a locator with its region, a host, or the address of a page in Snowsight."""
    pasted = text.strip().strip("\"'").lower()
    try:
        url = urlsplit(pasted if "://" in pasted else f"//{pasted}")
        host, port = url.hostname or "", url.port
    except ValueError:
        raise _no_account() from None
    if host == "127.0.0.1" and port:  # An emulator, or a tunnel.
        return Account("local", host, port, url.scheme or "http")
    name, domain = _DOMAIN.sub("", host), next(iter(_DOMAIN.findall(host)), None)
    if host == "app.snowflake.com":
        first, second = [*url.path.strip("/").split("/"), ""][:2]
        # An organisation's name has only letters and digits, so anything else is a region.
        name = f"{first}-{second}" if first.isalnum() and second else f"{second}.{first}"
    elif domain is None:
        _, *rest = labels = name.split(".")
        if url.scheme or url.path.strip("/") or (len(rest) > 1 and rest[-1] not in _CLOUDS):
            raise _no_account()
        if len(rest) == 1 and "-" not in rest[0] and rest[0] not in _CLOUDS:
            name = "-".join(labels)
    if not _IDENTIFIER.fullmatch(name):
        raise _no_account()
    # Certificates do not cover underscores, so Snowflake answers under hyphens too.
    return Account(name.partition(".")[0], f"{name.replace('_', '-')}.{domain or 'snowflakecomputing.com'}")


def _no_account() -> UsageError:
    return UsageError(
        "CDCCTL_SNOWFLAKE_ACCOUNT does not name a Snowflake account.",
        "Give it as myorg-myaccount, or paste the address of any page of the account in Snowsight.",
    )


@dataclass(frozen=True)
class Objects:
    """The names of what bootstrap makes."""

    database: str
    schema: str
    warehouse: str
    roles: dict[Holder, str]
    users: dict[Holder, str]
    # In the names of the raw schema's objects: the pipeline's id.
    mark: str = ""
    # For `snowflake check`, whose objects must not take the place of the pipeline's.
    is_scratch: bool = False

    @classmethod
    def of(cls, settings: Settings, mark: str = "") -> "Objects":
        roles = settings.snowflake_role, settings.snowflake_owner_role, settings.snowflake_reader_role
        users = settings.snowflake_user, settings.snowflake_owner_user, settings.snowflake_reader_user
        if min(len(set(roles)), len(set(users))) < len(HOLDERS):
            raise UsageError(
                "Two of the Snowflake roles or users have the same name, so one of them could do more than it should.",
                "Give each CDCCTL_SNOWFLAKE_*ROLE and CDCCTL_SNOWFLAKE_*USER a name of its own.",
            )
        return cls(
            settings.snowflake_database,
            settings.snowflake_schema,
            settings.snowflake_warehouse,
            dict(zip(HOLDERS, roles, strict=True)),
            dict(zip(HOLDERS, users, strict=True)),
            mark.upper(),
        )

    @property
    def schemas(self) -> list[str]:
        return [self.schema, self.raw_schema, self.own_schema]

    @property
    def own_schema(self) -> str:
        """A second pipeline in the database has another schema for its views, and so another of these."""
        return "_CDC" if self.schema == "REALTIME" else f"{self.schema}_CDC"

    @property
    def raw_schema(self) -> str:
        return f"{self.schema}_RAW"

    @property
    def stamp(self) -> str:
        """The comment by which teardown knows what bootstrap made."""
        return f"Made by cdcctl for {self.database}.{self.schema}"

    def view(self, name: str) -> str:
        return quote(self.database, self.schema, name)

    def raw(self, name: str) -> str:
        return quote(self.database, self.raw_schema, name)

    def own(self, name: str) -> str:
        return quote(self.database, self.own_schema, f"{self.mark}_{name}" if self.is_scratch else name)

    def raw_name(self, view: str, suffix: str) -> str:
        return f"{re.sub(r'^(?=[0-9])|[^A-Z0-9_]', '_', view.upper())}_{self.mark}_{suffix.upper()}"

    def history(self, view: str) -> str:
        return self.own(history_name(view))

    @property
    def tables(self) -> str:
        return self.own("TABLES")

    @property
    def history_gaps(self) -> str:
        return self.own("HISTORY_GAPS")

    @property
    def watermark(self) -> str:
        return self.raw(self.raw_name("_CDC", "WATERMARK"))

    @property
    def times(self) -> str:
        return self.raw(self.raw_name("_CDC", "TIMES"))


def history_name(view: str) -> str:
    return f"{view}_HISTORY"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _unquoted(name: str) -> str:
    return name.upper() if _PLAIN.fullmatch(name) else name


def column_name(name: str) -> str:
    return name.lower() if name.upper() in _REFUSED else _unquoted(name)


def view_name(schema: str | None, name: str, taken: Collection[str]) -> str:
    """All views share one schema. A job has no schema of its own."""
    wanted = _unquoted(name if schema in (None, "public") else f"{schema}_{name}")
    return free(wanted, taken, str)
