import time

import pytest

from cdcctl.cli.screens import status as screens
from cdcctl.cli.screens.console import console
from cdcctl.monitoring import stopped_tables
from cdcctl.monitoring.status import StatusReader
from cdcctl.tables.patterns import resync_command
from tests.support.reports import report_of, table


def lost(label):
    return table(label, "stopped", f"{label} needs a new copy. Fix: `{resync_command(label)}`.")


def test_tables_with_one_cause_are_told_of_once_with_one_command():
    many = [lost(f"t{number}") for number in range(22)] + [lost('"It\'s"')]
    (told,) = stopped_tables.problems(many)
    assert told.message == "23 tables are stopped: t0, t1, t2, t3, t4 and 18 more. Each needs a new copy."
    assert told.fix == "`cdcctl table resync '*'`."
    keyless = [table(name, "stopped", f"{name} has no key. Fix: ALTER TABLE {name} ...") for name in ("x1", "x2", "x3")]
    assert [problem.fix for problem in stopped_tables.problems([*many[-3:], *keyless, table("well")])] == [
        """`cdcctl table resync t20 t21 '"It'"'"'s"'`.""",
        "ALTER TABLE x1 ...\nALTER TABLE x2 ...\nALTER TABLE x3 ...",
    ]


def test_dropped_tables_push_no_live_one_out_of_the_short_list(stopped):
    stopped.home.report.save(report_of(*(table(f"gone{n}", "dropped") for n in range(20)), table("still_here")))
    with console().capture() as shown:
        console().print(screens.screen(StatusReader(stopped.home, stopped.runtime).status()))
    assert "still_here" in shown.get() and "and 6 more tables" in shown.get()


@pytest.mark.parametrize(("behind", "delay", "healthy"), [(50, 0, True), (70, 0, False), (70, 300, True)])
def test_data_that_raises_the_alert_is_not_healthy(stopped, monkeypatch, behind, delay, healthy):
    monkeypatch.setattr(stopped.home, "is_running", lambda: True)
    now = time.time()
    report = report_of(table("slow", settled_at=now - behind), heartbeat_at=now, delay_seconds=delay)
    assert StatusReader(stopped.home, stopped.runtime).of(([], []), report, now).healthy == healthy
