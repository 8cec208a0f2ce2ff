"""The rules, the config and the keeper's metrics, by Prometheus's own tool; and that the docs have them all."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from cdcctl import assets
from cdcctl.errors import UsageError
from cdcctl.folder.report import Report, TableReport
from cdcctl.monitoring import metrics
from cdcctl.monitoring.exposition import Exposition
from cdcctl.monitoring.readings import MetricsReader
from cdcctl.progress import Progress
from cdcctl.runtimes import monitors
from cdcctl.runtimes.local.runtime import LocalRuntime
from cdcctl.runtimes.services import KINDS
from cdcctl.runtimes.supervisor import write_files
from cdcctl.settings import Settings
from cdcctl.verify import verify_record
from tests.support.command import ROOT
from tests.support.monitoring import dashboard_queries
from tests.support.postgres import free_port

RULES = yaml.safe_load(assets.text("stack/monitoring/alerts.yml"))["groups"][0]["rules"]
RULE_TESTS = Path(__file__).with_name("alerts.test.yml")
ODD_NAME = 'public."a\\b\n""c"'


def promtool(*arguments, given=None):
    program = shutil.which("promtool") or pytest.skip("needs promtool on the PATH")
    done = subprocess.run([program, *arguments], input=given, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def families(pipeline):
    return list(
        metrics.families(
            MetricsReader(pipeline.home, pipeline.runtime, pipeline.warehouses).read(), [], pipeline.home.settings
        )
    )


def test_every_rule_passes_its_test():
    promtool("test", "rules", RULE_TESTS)
    assert not [rule["alert"] for rule in RULES if rule["alert"] not in RULE_TESTS.read_text()]


def test_the_config_is_valid(stopped, tmp_path):
    write_files(tmp_path, KINDS["prometheus"].launch(stopped.runtime.site))
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_each_alert_links_to_a_heading_of_the_runbook():
    headings = re.findall(r"(?m)^## (.+)", (ROOT / "docs/runbook.md").read_text())
    links = {"docs/runbook.md#" + re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    assert {rule["annotations"]["runbook_url"] for rule in RULES} <= links


def test_the_docs_list_each_metric_and_alert_and_no_query_names_another(stopped):
    served = {family.name for family in families(stopped)}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(cdcctl_\w+)", manual)) == served
    assert not [rule["alert"] for rule in RULES if f"`{rule['alert']}`" not in manual]
    asked = re.findall(r"cdcctl_\w+", " ".join([*dashboard_queries(), *(rule["expr"] for rule in RULES)]))
    assert {re.sub(r"_(bucket|sum|count)$", "", name) for name in asked} <= served


def test_what_cannot_be_read_has_no_series_while_freshness_grows(stopped):
    long_ago = time.time() - 100
    place = dict.fromkeys(["schema_name", "name", "topic", "target_schema", "target_name"], "t")
    table = TableReport(**place, label=ODD_NAME, state="live", reason=None, copies=1, columns={}, settled_at=long_ago)
    stopped.home.report.save(Report(heartbeat_at=time.time(), retained_wal_bytes=5, tables=[table]))
    verify_record.note(stopped.home, {ODD_NAME: "different", "public.gone": "different"}, whole=False)

    found = families(stopped)
    promtool("check", "metrics", given=Exposition().text(found))
    values = {family.name: {tuple(s.labels.values()): s.value for s in family.metric().samples} for family in found}
    for unknown in ("latency_seconds", "changes_total", "consumer_lag_records", "retained_wal_bytes", "dead_letters"):
        assert values[f"cdcctl_{unknown}"] == {}
    assert [probe for (probe,), read in values["cdcctl_probe_success"].items() if read] == ["heartbeat"]
    assert values["cdcctl_freshness_seconds"][("duckdb",)] >= 100
    assert values["cdcctl_table_state"][ODD_NAME, "stopped"] == 0
    assert values["cdcctl_verify_tables"][("different",)] == 1
    assert values["cdcctl_verify_timestamp_seconds"] == {}


def test_a_scrape_shows_what_changed_since_the_last():
    exposition = Exposition()
    for rows, series in (([(["a"], 1)], ['n{t="a"} 1.0']), ([(["a"], 2)], ['n{t="a"} 2.0']), ([], [])):
        assert exposition.text([metrics.Family("n", "A number", ["t"], rows)]).decode().splitlines()[2:] == series


def test_without_prometheus_the_pipeline_says_so(stopped, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = Settings(cache=tmp_path / "cache", conda_channel=f"http://127.0.0.1:{free_port()}/channel")
    runtime, progress, said = LocalRuntime(stopped.home, settings), Progress(), []
    progress.say = said.append
    runtime.find_monitors(progress)
    assert not set(stopped.runtime.services) & set(monitors.MONITORS)
    assert said[0].startswith("The pipeline runs without Prometheus. Could not fetch prometheus")


def test_a_named_program_that_is_none_is_an_error(stopped, tmp_path):
    with pytest.raises(UsageError, match="CDCCTL_PROMETHEUS_PROGRAM"):
        LocalRuntime(stopped.home, Settings(prometheus_program=tmp_path / "none")).find_monitors(Progress())


def test_an_installed_grafana_is_provisioned_and_its_password_is_in_a_file_only(stopped, tmp_path):
    for name in ("bin/grafana", "conf/defaults.ini"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch(0o755)
    runtime = LocalRuntime(stopped.home, Settings(grafana_program=tmp_path / "bin/grafana"))
    runtime.find_monitors(Progress())
    assert stopped.runtime.services[-3:] == ["prometheus", "grafana", "keeper"]
    launch = KINDS["grafana"].launch(runtime.site)
    assert launch.command[1:] == ["server", f"--homepath={tmp_path.resolve()}"]
    assert launch.environment["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    (source,) = yaml.safe_load(launch.files["provisioning/datasources/cdcctl.yml"])["datasources"]
    assert source["url"] == stopped.runtime.url("prometheus")
    assert yaml.safe_load(launch.files["dashboards/cdcctl.json"])["title"] == "CDC Pipeline Health"
    assert launch.files[monitors.GRAFANA_PASSWORD_FILE] not in f"{launch.command} {launch.environment}"
