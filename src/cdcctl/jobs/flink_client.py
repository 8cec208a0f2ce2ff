"""Starts one of Flink's clients on this machine, with the login to a service."""

import base64
import secrets
from collections.abc import Mapping
from pathlib import Path

import yaml

from cdcctl.folder import certificates
from cdcctl.folder.logins import HttpLogin
from cdcctl.runtimes import jvm
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.host_site import HostSite
from cdcctl.runtimes.services import Additions, Launch, flink_launch, flink_tls
from cdcctl.runtimes.supervisor import write_files

_NAME = "flink-client"
_CIPHERS = [
    f"TLS_{exchange}AES_{cipher}"
    for exchange in ("", "ECDHE_RSA_WITH_", "ECDHE_ECDSA_WITH_")
    for cipher in ("128_GCM_SHA256", "256_GCM_SHA384")
]


def prepare(runtime: Runtime, service: str, folder: Path, main: list[str], config: Mapping[str, object]) -> Launch:
    """Writes its files to the folder, in which it must start."""
    home, login = runtime.home, runtime.login(service)
    site = HostSite(home, home.settings, Additions(), runtime.package_path)
    tls, stores = _their_tls(login, folder) if isinstance(login, HttpLogin) else flink_tls(site.logins)
    texts = {
        "config.yaml": yaml.safe_dump(yaml.safe_load(tls) | dict(config)),
        "log4j2.properties": "rootLogger.level = OFF\n",
    }
    launch = flink_launch(site, _NAME, 256, main, stores | texts, *jvm.LIGHT)
    launch.environment["FLINK_CONF_DIR"] = str(folder)
    if login and login.user:
        token = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
        launch.environment["FLINK_REST_CLIENT_HEADERS"] = f"Authorization:Basic {token}"
    write_files(folder, launch)
    home.data(_NAME).mkdir(parents=True, exist_ok=True)
    return launch


def _their_tls(login: HttpLogin, folder: Path) -> tuple[str, dict[str, str | bytes]]:
    """The settings for a team's service, and the files that those name."""
    password = secrets.token_hex(16)
    stores: dict[str, str | bytes] = {}
    options: dict[str, str] = {}
    if login.authorities:
        stores["trust.p12"] = certificates.java_truststore(login.authorities, password)
        options |= {"truststore": str(folder / "trust.p12"), "truststore-password": password}
    if login.certificate and login.key:
        stores["key.p12"] = certificates.java_keystore(login.certificate, login.key, password)
        options |= {"keystore": str(folder / "key.p12"), "keystore-password": password, "key-password": password}
        options["authentication-enabled"] = "true"
    config = {f"security.ssl.rest.{key}": value for key, value in options.items()}
    # Flink's own list has few ciphers, and no TLS 1.3.
    config |= {"security.ssl.protocol": "TLSv1.2,TLSv1.3", "security.ssl.algorithms": ",".join(_CIPHERS)}
    return yaml.safe_dump(config), stores
