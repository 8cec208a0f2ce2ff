"""Prometheus and Grafana: which of them this pipeline has, and the files that they start from."""

import platform
from collections.abc import Callable, Mapping

import yaml

from cdcctl import assets
from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.settings import Settings
from cdcctl.value import Value

MONITORS = ("prometheus", "grafana")
# Trouble with these is a warning, since the data flows without them.
SUBJECTS = (*MONITORS, "metrics", "alerts", "heartbeat-url", "verify", "trimming")
SCRAPE_SECONDS = 10
GRAFANA_PASSWORD_FILE = "admin-password"


class Found(Value):
    names: list[str] = []
    # Why each of the others could not be had.
    missing: dict[str, str] = {}


def record(home: Home) -> Document[Found]:
    return Document(home.run / "monitors.json", Found)


def find(home: Home, settings: Settings, progress: Progress, obtain: Callable[[str], bool]) -> list[str]:
    """Records those that `obtain` can supply. Returns those that the pipeline had, and now has not."""
    before, names, missing = record(home).load().names, [], {}
    for name in MONITORS:
        try:
            if not (getattr(settings, name) and obtain(name)):
                break  # Grafana has nothing to show without Prometheus.
        except UsageError:
            raise
        except CdcctlError as error:
            missing[name] = error.message
            progress.say(f"{lacking(name, error.message)} {how_to_get(name)}")
            break
        names.append(name)
    record(home).save(Found(names=names, missing=missing))
    return [name for name in before if name not in names]


def lacking(name: str, why: str) -> str:
    return f"The pipeline runs without {name.title()}. {why.rstrip('.')}."


def how_to_get(name: str) -> str:
    # conda-forge builds Prometheus for x86-64 only.
    mirror = (
        ", or name a mirror" if platform.machine() in ("x86_64", "AMD64") else " with your system's package manager"
    )
    return f"Install it{mirror}, and run `cdcctl up`; or set CDCCTL_{name.upper()}=false."


def _yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def prometheus_files(targets: Mapping[str, str]) -> dict[str, str]:
    config = {
        "global": {"scrape_interval": f"{SCRAPE_SECONDS}s", "evaluation_interval": f"{SCRAPE_SECONDS}s"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [
            {
                "job_name": f"cdcctl-{name}",
                # A scrape of a JVM costs the most, and no alert on the data waits for one.
                "scrape_interval": f"{SCRAPE_SECONDS if name == 'keeper' else 3 * SCRAPE_SECONDS}s",
                "static_configs": [{"targets": [address], "labels": {"instance": name}}],
            }
            for name, address in targets.items()
        ],
    }
    return {"prometheus.yml": _yaml(config), "alerts.yml": assets.text("stack/monitoring/alerts.yml")}


def grafana_files(prometheus: str, conf: str, password: str) -> dict[str, str]:
    source = {
        "name": "Prometheus",
        "uid": "cdcctl",
        "type": "prometheus",
        "access": "proxy",
        "url": f"http://{prometheus}",
        "isDefault": True,
        "jsonData": {"timeInterval": f"{SCRAPE_SECONDS}s"},
    }
    # Grafana would take a $ for a variable.
    provider = {"name": "cdcctl", "type": "file", "options": {"path": f"{conf}/dashboards".replace("$", "$$")}}
    return {
        "provisioning/datasources/cdcctl.yml": _yaml({"apiVersion": 1, "datasources": [source]}),
        "provisioning/dashboards/cdcctl.yml": _yaml({"apiVersion": 1, "providers": [provider]}),
        "dashboards/cdcctl.json": assets.text("stack/monitoring/dashboard.json"),
        GRAFANA_PASSWORD_FILE: password,
    }


def grafana_environment(bind: str, port: int, conf: str, data: str) -> dict[str, str]:
    """Not an ini file, since the image's own variables would win over one."""
    silenced = (
        "ANALYTICS_REPORTING_ENABLED",
        "ANALYTICS_CHECK_FOR_UPDATES",
        "ANALYTICS_CHECK_FOR_PLUGIN_UPDATES",
        "NEWS_NEWS_FEED_ENABLED",
        "SNAPSHOTS_EXTERNAL_ENABLED",
    )
    settings = dict.fromkeys(silenced, "false") | {
        "SERVER_HTTP_ADDR": bind,
        "SERVER_HTTP_PORT": str(port),
        "PATHS_DATA": data,
        "PATHS_LOGS": f"{data}/logs",
        "PATHS_PLUGINS": f"{data}/plugins",
        "PATHS_PROVISIONING": f"{conf}/provisioning",
        "LOG_MODE": "console",
        "LOG_LEVEL": "warn",
        "SECURITY_ADMIN_PASSWORD": f"$__file{{{GRAFANA_PASSWORD_FILE}}}",
        "SECURITY_DISABLE_GRAVATAR": "true",
        "PLUGINS_PREINSTALL_DISABLED": "true",
        "PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED": "true",
        "DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH": f"{conf}/dashboards/cdcctl.json",
    }
    return {f"GF_{name}": value for name, value in settings.items()}
