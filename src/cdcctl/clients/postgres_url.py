"""Reads a source's address as people type it."""

import re
from urllib.parse import quote, unquote, urlencode

from cdcctl import hosts

_SCHEME = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_IN_QUERY = re.compile(r"[?&](?:user|password|options|application_name|ssl\w+|passfile|host|dbname)=[^&]*$")


def split_password(text: str) -> tuple[str, list[str]]:
    """The text that libpq is to read, and the passwords that a URL may mean, likeliest first.

    People paste passwords into URLs unescaped, so the password runs to the last @ before the host.
    """
    scheme = _SCHEME.match(text)
    if not scheme:
        return text, []
    rest = text[scheme.end() :]
    at = rest.rfind("@")
    while at >= 0 and _IN_QUERY.search(rest[:at]):
        at = rest.rfind("@", 0, at)
    if at < 0:
        return "postgresql://" + rest, []
    user, _, password = rest[:at].partition(":")
    url = f"postgresql://{quote(unquote(user), safe='')}@{rest[at + 1 :]}"
    if not password:
        return url, []
    decoded = unquote(password)
    escaped = not re.search(r"[@/ ]|%(?![0-9A-Fa-f]{2})", password) and not re.search("[\ufffd\0]", decoded)
    return url, list(dict.fromkeys([decoded, password] if escaped else [password]))


def to_url(parameters: dict[str, str], *, with_password: bool) -> str:
    rest = dict(parameters)
    user, _, _, database = (rest.pop(name) for name in ("user", "host", "port", "dbname"))
    password = rest.pop("password", "")
    login = quote(user, safe="") + (":" + quote(password, safe="") if with_password and password else "")
    address = ",".join(
        f"[{host}]:{port}" if ":" in host else f"{quote(host, safe='')}:{port}"
        for host, port in hosts.addresses(parameters)
    )
    query = "?" + urlencode(rest, quote_via=quote) if rest and with_password else ""
    return f"postgresql://{login}@{address}/{quote(database, safe='')}{query}"
