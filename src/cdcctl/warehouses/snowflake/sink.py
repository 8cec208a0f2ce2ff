"""Snowflake's Kafka connector: its config, its key, and keeping it registered.

A connector has one converter, so there are two of them: one for the tables' Avro, and one for JSON, which the jobs'
results and the watermarks are.
"""

import base64
import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from cdcctl.errors import Unhealthy
from cdcctl.folder.files import write_if_changed
from cdcctl.folder.home import Home
from cdcctl.runtimes import service_secrets
from cdcctl.runtimes.base import Runtime
from cdcctl.templates import java_properties, render
from cdcctl.value import digest
from cdcctl.warehouses.snowflake import sessions
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.landings import Landing, Landings
from cdcctl.warehouses.snowflake.plugin import AVRO_CONVERTER, CONNECTOR_CLASS

log = logging.getLogger(__name__)
_RESTART_SECONDS, _LONGEST_PAUSE_SECONDS = 20, 600
_PROXY_FILE = "proxy.properties"


@dataclass(frozen=True)
class Sink:
    alias: str
    for_jobs: bool

    def name(self, home: Home) -> str:
        """Snowflake keeps offsets by connector name, so no two pipelines may share one."""
        return f"{self.alias.replace('-', '_')}_{home.config.read().id}"

    def group(self, runtime: Runtime) -> str:
        return f"connect-{runtime.scope}{self.name(runtime.home)}"

    def landings(self, state: Landings) -> list[Landing]:
        placed = (each for each in state.all_topics.values() if not each.lost)
        return [each for each in placed if (bool(each.output) or each is state.watermarks) == self.for_jobs]


SINKS = (Sink("snowflake-sink", for_jobs=False), Sink("snowflake-jobs", for_jobs=True))


def _key_file(access: Access) -> str:
    """Named after the key, so that a new key is a new config, which restarts the task."""
    path = access.keys.path("sink")
    return f"key-{digest(path.read_text(errors='replace') if path.exists() else '')}.properties"


def key_reference(runtime: Runtime, access: Access) -> str:
    return service_secrets.connect_reference(runtime, _key_file(access), "key")


def key_files(access: Access) -> dict[str, bytes]:
    files = {_key_file(access): b"key=" + base64.b64encode(access.keys.of("sink").private) + b"\n"}
    if (proxy := _proxy(access)) and proxy.password:
        files[_PROXY_FILE] = java_properties({"password": unquote(proxy.password)}).encode()
    return files


def _proxy(access: Access) -> SplitResult | None:
    url = getproxies().get("https") if access.account.scheme == "https" else None
    return urlsplit(url if "://" in url else f"//{url}") if url and not proxy_bypass(access.account.host) else None


def _proxy_config(runtime: Runtime, access: Access) -> dict[str, str]:
    """The connector sends rows by HTTPS_PROXY. Its JDBC driver reads only these, which hold for the whole JVM."""
    if not runtime.owns_services or (proxy := _proxy(access)) is None:
        return {}
    direct = {"localhost", "127.*", urlsplit(runtime.registry_url_for_services()).hostname or "localhost"}
    config = {
        "jvm.proxy.host": proxy.hostname or "",
        "jvm.proxy.port": str(proxy.port or 80),
        "jvm.nonProxy.hosts": "|".join(sorted(direct)),
    }
    if proxy.username and proxy.password:
        config["jvm.proxy.username"] = unquote(proxy.username)
        config["jvm.proxy.password"] = service_secrets.connect_reference(runtime, _PROXY_FILE, "password")
    return config


def write_key(access: Access) -> None:
    for name, content in key_files(access).items():
        write_if_changed(access.home.conf("connect") / "secrets" / name, content)


def remove_old_keys(access: Access) -> None:
    for path in (access.home.conf("connect") / "secrets").glob("key-*.properties"):
        if path.name != _key_file(access):
            path.unlink()


def config(runtime: Runtime, access: Access, sink: Sink, landings: Iterable[Landing]) -> dict[str, str]:
    text = render(
        "connectors/snowflake-sink.json",
        connector_class=CONNECTOR_CLASS,
        avro_converter=AVRO_CONVERTER,
        for_jobs=sink.for_jobs,
        raws={landing.topic: landing.raw for landing in landings},
        url=access.account.url,
        names=access.objects,
        key_reference=key_reference(runtime, access),
        registry_url=runtime.registry_url_for_services(),
        dead_letters=runtime.home.topics.dead_letters,
        max_record_bytes=runtime.settings.max_record_bytes,
    )
    converter = {} if sink.for_jobs else service_secrets.converter_login(runtime)
    return (
        dict(json.loads(text)) | converter | service_secrets.connector_login(runtime) | _proxy_config(runtime, access)
    )


def wanted_configs(runtime: Runtime, access: Access) -> dict[str, dict[str, str]]:
    state = access.landings.read()
    attached = {sink: [landing for landing in sink.landings(state) if landing.attached] for sink in SINKS}
    return {sink.name(runtime.home): config(runtime, access, sink, found) for sink, found in attached.items() if found}


def preview(runtime: Runtime, access: Access, alias: str) -> dict[str, str]:
    """A sink's config by the present settings, with or without a pipeline."""
    sink = next(sink for sink in SINKS if sink.alias == alias)
    return config(runtime, access, sink, sink.landings(access.landings.read()))


class SinkRegistration:
    def __init__(self, runtime: Runtime, access: Access, sink: Sink) -> None:
        self._runtime = runtime
        self._access = access
        self._sink = sink
        self._restart_after = 0.0
        self._pause = _RESTART_SECONDS

    def run(self, state: Landings, lacks_record: Callable[[Landing], bool]) -> None:
        """Raises while the connector is failing."""
        runtime, access, landings = self._runtime, self._access, self._sink.landings(state)
        connect, name = runtime.connect, self._sink.name(runtime.home)
        status = connect.statuses().get(name)
        if not landings:
            if status:
                connect.delete(name)
            return
        if new := [landing for landing in landings if not landing.attached]:
            # A topic's offset in the group may come from an earlier raw table, and only an idle group can be reset.
            if status and (status.state != "STOPPED" or status.tasks):
                connect.stop(name)
                return
            present = runtime.kafka.topics([landing.topic for landing in new])
            starts = {landing.topic: landing.delivery.position for landing in new if landing.topic in present}
            if starts and not runtime.kafka.set_group_offsets(self._sink.group(runtime), starts):
                return
        wanted = config(runtime, access, self._sink, landings)
        if status is None or state.connectors.get(name) != digest(wanted):
            write_key(access)
            runtime.kafka.ensure_topics({runtime.home.topics.dead_letters: {}})
            connect.apply(name, wanted)
            state.connectors[name] = digest(wanted)
        elif status.failed:
            self._restart(name, status.cause or "")
        elif status.running and (stalled := [landing.view for landing in landings if lacks_record(landing)]):
            # It only logs that a channel is invalid or that its key is refused, and stays RUNNING.
            self._restart(name, f"It runs, but Snowflake has not got the latest rows of {', '.join(stalled)}.")
        elif status.running:
            self._pause = _RESTART_SECONDS
        for landing in new:
            landing.attached = True
        if status and status.state in ("STOPPED", "PAUSED"):
            connect.resume(name)

    def _restart(self, name: str, cause: str) -> None:
        if time.monotonic() >= self._restart_after:
            log.warning("Restarting %s, which failed: %s", self._sink.alias, cause)
            self._restart_after = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._runtime.connect.restart(name)
        known = sessions.explain(cause)
        raise SinkFailed(
            f"The connector {self._sink.alias} failed. {known.message if known else cause}",
            known.fix if known else "It is restarted. Run `cdcctl snowflake check`, and see `cdcctl logs connect`.",
        )


class SinkFailed(Unhealthy):
    pass
