"""Posts alerts to the user's webhook, and tells the user's heartbeat URL that this machine is alive."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import httpx
from pydantic import SecretStr

from cdcctl.clients.prometheus import Alert
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.folder.report import FAILING_WRITES, Problem
from cdcctl.monitoring import stopped_tables
from cdcctl.value import Value

_PROBLEM_ALERT = "CdcctlProblem"
_WRITES_ALERT = "CdcctlSourceWritesFail"
_STOPPED_ALERT = "CdcctlTableStopped"
_LASTING_SECONDS = 60
_MOST_LINES = 20
_CHAT_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class _Told(Value):
    alerts: list[Alert] = []


def _now() -> str:
    return datetime.now(UTC).isoformat()


def _alert(problem: Problem, **labels: str) -> Alert:
    return Alert(
        labels=labels | {"severity": "critical"},
        annotations={"summary": problem.message, "fix": problem.fix, "runbook_url": "docs/runbook.md"},
        since=_now(),
    )


def call(setting: str, url: SecretStr, document: object = None) -> None:
    """Posts the document, or without one only fetches. No message quotes the URL, which often holds a token."""
    fix = f"Check {setting} and the network. It is tried again."
    try:
        response = httpx.request("POST" if document else "GET", url.get_secret_value(), json=document, timeout=10)
    except httpx.HTTPError as error:
        raise Unreachable(f"{setting} does not answer: {type(error).__name__}.", fix) from None
    if not response.is_success:
        raise Unreachable(f"{setting} answered {response.status_code}.", fix)


class AlertSender:
    """`firing` asks Prometheus, and `problems` is what `status` finds. Those stand in while there is no Prometheus."""

    def __init__(
        self,
        home: Home,
        webhook: SecretStr,
        firing: Callable[[], list[Alert]] | None,
        problems: Callable[[], list[Problem]],
    ) -> None:
        self._home = home
        self._webhook = webhook
        self._firing = firing
        self._problems = problems
        self._record = Document(home.run / "alerts.json", _Told, durable=False)
        self._told = self._record.load().alerts
        self._troubled_since: dict[str, float] = {}
        self.delivering = True

    def run(self) -> None:
        """Posts each alert once when it begins, and once when it ends."""
        before, now = {alert.key: alert for alert in self._told}, {alert.key: alert for alert in self._current()}
        begun = [alert for key, alert in now.items() if key not in before]
        ended = [alert for key, alert in before.items() if key not in now]
        if begun or ended:
            try:
                call("CDCCTL_ALERT_WEBHOOK_URL", self._webhook, self._message(begun, ended))
            except Unreachable:
                self.delivering = False
                raise
            self._told = [before.get(key, alert) for key, alert in now.items()]
            with suppress(OSError):  # A full disk is among the things to tell of.
                self._record.save(_Told(alerts=self._told))
        self.delivering = True

    def _current(self) -> list[Alert]:
        # The application feels this one, so it waits for no scrape, and it names the table.
        failing = [problem for problem in self._home.report.read().problems if problem.subject == FAILING_WRITES]
        others = [alert for alert in self._less_urgent() if alert.labels["alertname"] != _WRITES_ALERT]
        return [*(_alert(problem, alertname=_WRITES_ALERT) for problem in failing[:1]), *others]

    def _less_urgent(self) -> list[Alert]:
        if self._firing is None:
            return self._lasting_problems()
        try:
            firing = self._firing()
        except CdcctlError:
            # Silence does not say that an alert has ended.
            unknown = [alert for alert in self._told if alert.labels["alertname"] != _PROBLEM_ALERT]
            return [*unknown, *self._lasting_problems()]
        self._troubled_since = {}
        return list(map(self._with_reason, firing))

    def _with_reason(self, alert: Alert) -> Alert:
        """Prometheus does not know why a table is stopped, since its metrics are open to all on this machine."""
        for table in self._home.report.read().tables if alert.labels["alertname"] == _STOPPED_ALERT else ():
            if (table.label, table.state) == (alert.labels.get("table"), "stopped"):
                problem = stopped_tables.problem(table)
                notes = {"summary": problem.message, "fix": problem.fix or alert.annotations["fix"]}
                return alert.but(annotations=alert.annotations | notes)
        return alert

    def _lasting_problems(self) -> list[Alert]:
        now, problems = time.monotonic(), {problem.subject: problem for problem in reversed(self._problems())}
        self._troubled_since = {subject: self._troubled_since.get(subject, now) for subject in problems}
        told = {alert.labels.get("subject") for alert in self._told}
        return [
            _alert(problem, alertname=_PROBLEM_ALERT, subject=subject)
            for subject, problem in problems.items()
            if subject != FAILING_WRITES
            and (subject in told or now - self._troubled_since[subject] >= _LASTING_SECONDS)
        ]

    def _message(self, begun: list[Alert], ended: list[Alert]) -> dict[str, Any]:
        """In the form of Alertmanager's webhook, and with the `text` that chat services show."""
        name = f"cdcctl-{self._home.config.read().id}"
        alerts: list[dict[str, Any]] = [
            {
                "status": status,
                "labels": alert.labels | {"pipeline": name},
                "annotations": alert.annotations,
                "startsAt": alert.since,
                "endsAt": _now() if status == "resolved" else "0001-01-01T00:00:00Z",
            }
            for status, group in (("firing", begun), ("resolved", ended))
            for alert in group
        ]
        lines = [
            *(f"{name}: {alert.annotations['summary']} {alert.annotations['fix']}" for alert in begun),
            *(f"{name}: No longer so: {alert.annotations['summary']}" for alert in ended),
        ]
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        return {
            "version": "4",
            "receiver": "cdcctl",
            "status": "firing" if begun else "resolved",
            "groupKey": name,
            "groupLabels": {"pipeline": name},
            "commonLabels": {"pipeline": name},
            "commonAnnotations": {},
            "alerts": alerts,
            # A table's name must not become a link, or call everyone in the channel.
            "text": "\n".join([*lines[:_MOST_LINES], *more]).translate(_CHAT_ESCAPES),
        }
