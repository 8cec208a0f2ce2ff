import time

import pytest
from pydantic import SecretStr

from cdcctl.clients.prometheus import Alert, Prometheus
from cdcctl.errors import Unreachable
from cdcctl.folder.report import FAILING_WRITES, Problem, Report
from cdcctl.monitoring import alert_sender
from tests.support import monitoring
from tests.support.postgres import free_port
from tests.support.reports import report_of, table

STOPPED = Alert(
    labels={"alertname": "CdcctlTableStopped", "table": "<!channel>"},
    annotations={"summary": "The table <!channel> is stopped.", "fix": "Mend it."},
    since="2026-01-01T00:00:00Z",
)


@pytest.fixture
def receiver():
    with monitoring.receiver() as receiving:
        yield receiving


def deliverer(pipeline, receiver, firing, problems=list):
    return alert_sender.AlertSender(pipeline.home, SecretStr(f"{receiver.url}/s3cr3t"), firing, problems)


def statuses(receiver):
    return [alert["status"] for post in receiver.posted for alert in post["alerts"]]


def test_an_alert_is_posted_once_as_it_begins_and_once_as_it_ends_across_restarts(stopped, receiver):
    for firing in ([], [STOPPED], [STOPPED], [], []):
        deliverer(stopped, receiver, firing.copy).run()
    assert statuses(receiver) == ["firing", "resolved"]
    first = receiver.posted[0]
    assert first["alerts"][0]["labels"] == STOPPED.labels | {"pipeline": f"cdcctl-{stopped.home.config.read().id}"}
    assert first["text"].endswith("The table &lt;!channel&gt; is stopped. Mend it.")


def test_the_alert_for_a_stopped_table_has_its_reason_and_its_fix(stopped, receiver):
    stopped.home.report.save(report_of(table("<!channel>", "stopped", "It has no key. Fix: Give it one.")))
    deliverer(stopped, receiver, [STOPPED].copy).run()
    assert receiver.posted[0]["text"].endswith("is stopped. It has no key. Give it one.")


def test_a_refused_alert_is_posted_again_and_no_error_quotes_the_url(stopped, receiver):
    alerts, receiver.status = deliverer(stopped, receiver, [STOPPED].copy), 503
    with pytest.raises(Unreachable, match=r"^CDCCTL_ALERT_WEBHOOK_URL answered 503\.$"):
        alerts.run()
    assert not alerts.delivering
    receiver.status = 200
    alerts.run()
    assert alerts.delivering and statuses(receiver) == ["firing"]
    with pytest.raises(Unreachable, match=r"^THE_URL does not answer: ConnectError\.$"):
        alert_sender.call("THE_URL", SecretStr(f"http://127.0.0.1:{free_port()}/s3cr3t"))


def test_a_silent_prometheus_ends_no_alert_and_lasting_problems_stand_in(stopped, receiver, monkeypatch):
    deliverer(stopped, receiver, [STOPPED].copy).run()
    problems = [Problem(subject="prometheus", message="prometheus is stopped.")]
    alerts = deliverer(stopped, receiver, Prometheus(stopped.runtime.url("prometheus")).firing, problems.copy)
    alerts.run()
    assert receiver.alerts() == {"CdcctlTableStopped": "firing"}
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 60)
    alerts.run()
    assert receiver.alerts() == {"CdcctlTableStopped": "firing", "CdcctlProblem": "firing"}
    problems.clear()
    alerts.run()
    assert receiver.alerts() == {"CdcctlTableStopped": "firing", "CdcctlProblem": "resolved"}


def test_failing_writes_are_posted_at_once_and_once_only(stopped, receiver):
    problem = Problem(subject=FAILING_WRITES, message="UPDATE of public.t fails.", fix="Cancel the build.")
    stopped.home.report.save(Report(problems=[problem]))
    of_prometheus = STOPPED.but(labels={"alertname": "CdcctlSourceWritesFail", "instance": "keeper"})
    for firing in ([], [of_prometheus]):
        deliverer(stopped, receiver, firing.copy).run()
    stopped.home.report.save(Report())
    (posted,) = receiver.posted
    assert posted["text"].endswith("UPDATE of public.t fails. Cancel the build.")


@pytest.mark.parametrize("name", ["CDCCTL_ALERT_WEBHOOK_URL", "CDCCTL_HEARTBEAT_URL", "CDCCTL_METRICS_ADDRESS"])
def test_a_bad_address_is_named_and_not_quoted(cdcctl, name):
    said = cdcctl.fails("up", "--runtime", "local", "--dry-run", code=2, **{name: "hooks/s3cr3t"})
    assert f"{name} is not valid" in said and "s3cr3t" not in said
