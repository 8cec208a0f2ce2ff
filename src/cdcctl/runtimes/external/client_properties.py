"""Reads a Kafka client's properties file, in Java's spelling or in librdkafka's."""

import re
from pathlib import Path
from typing import Any

import javaproperties

from cdcctl.errors import UsageError
from cdcctl.folder import certificates
from cdcctl.settings import read_text

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_JAAS_OPTION = re.compile(r"""([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")
_JAAS_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_PROVIDED = re.compile(r"\$\{\w+:[^}]*\}")


class ClientProperties:
    """Each method gives the fields of a login that the file has a word on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._values = {key: value.strip() for key, value in javaproperties.loads(read_text(path)).items()}
        except javaproperties.InvalidUEscapeError:
            raise UsageError(f"{path} has a \\u that is no escape.", "Write a backslash as \\\\.") from None

    def _first(self, *keys: str) -> str | None:
        key = next((key for key in keys if self._values.get(key)), None)
        if key and "config.providers" in self._values and _PROVIDED.search(self._values[key]):
            raise UsageError(
                f"{key} in {self._path} comes from a config provider, which cdcctl does not run.",
                "Write its value there, or take it out and use a CDCCTL_KAFKA_ setting.",
            )
        return self._values[key] if key else None

    def _content(self, texts: tuple[str, ...], locations: tuple[str, ...]) -> bytes | None:
        if text := self._first(*texts):
            # A continued line has lost the line breaks that PEM needs.
            return re.sub(r"\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*", r"\n\1\n", text).encode()
        if location := self._first(*locations):
            return certificates.read(self._path.parent / Path(location).expanduser(), str(self._path))
        return None

    def connection(self) -> dict[str, Any]:
        protocol = (self._first("security.protocol") or "PLAINTEXT").upper()
        if protocol not in _PROTOCOLS:
            raise UsageError(f"{self._path} has an unknown security.protocol.", f"Use one of {', '.join(_PROTOCOLS)}.")
        if self._values.get("enable.ssl.certificate.verification", "").lower() == "false":
            raise UsageError(
                f"{self._path} turns the checking of certificates off, and cdcctl always checks them.",
                "Take out enable.ssl.certificate.verification, and name the authority in ssl.ca.location.",
            )
        names = self._values.get("ssl.endpoint.identification.algorithm", "https")
        return {
            "servers": self._first("bootstrap.servers", "metadata.broker.list"),
            "tls": protocol.endswith("SSL"),
            "checks_names": names.lower() not in ("", "none"),
            **(self._sasl() if protocol.startswith("SASL") else {}),
        }

    def _sasl(self) -> dict[str, Any]:
        mechanism = (self._first("sasl.mechanism", "sasl.mechanisms") or "GSSAPI").upper()
        if mechanism not in _MECHANISMS:
            raise UsageError(
                f"{self._path} logs in with {mechanism}, which cdcctl does not speak.",
                f"Set sasl.mechanism to one of {', '.join(_MECHANISMS)}, or use mutual TLS.",
            )
        options = {
            name: re.sub(r"\\(.)", lambda found: _JAAS_ESCAPES.get(found[1], found[1]), "".join(spellings))
            for name, *spellings in _JAAS_OPTION.findall(self._first("sasl.jaas.config") or "")
        }
        return {
            "mechanism": mechanism,
            "user": options.get("username") or self._first("sasl.username"),
            "password": options.get("password") or self._first("sasl.password"),
        }

    def trust(self) -> dict[str, Any]:
        if self._first("ssl.ca.location") == "probe":
            return {}
        content = self._content(
            ("ssl.truststore.certificates", "ssl.ca.pem"), ("ssl.truststore.location", "ssl.ca.location")
        )
        origin, password = f"the trust store of {self._path}", self._first("ssl.truststore.password")
        return {"authorities": certificates.authorities(content, origin, password)} if content else {}

    def identity(self, key_password: str | None) -> dict[str, Any]:
        chain = self._content(
            ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
            ("ssl.keystore.location", "ssl.certificate.location"),
        )
        if not chain:
            return {}
        key = self._content(("ssl.keystore.key", "ssl.key.pem"), ("ssl.key.location",))
        password = key_password or self._first("ssl.keystore.password", "ssl.key.password")
        certificate, private = certificates.identity(chain, key, f"the key store of {self._path}", password)
        return {"certificate": certificate, "key": private}

    def registry(self) -> dict[str, Any]:
        """Confluent's files name the registry too."""
        user, _, password = (
            self._first("basic.auth.user.info", "schema.registry.basic.auth.user.info") or ""
        ).partition(":")
        return {"url": self._first("schema.registry.url"), "user": user, "password": password}
