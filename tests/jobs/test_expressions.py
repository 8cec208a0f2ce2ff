"""Drawn expressions give Postgres's own text for each row, and fail for the rows that Postgres fails for."""

import json
import re
import subprocess

import pytest

from cdcctl.clients.postgres import SESSION
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import Packages
from cdcctl.runtimes.plugins import FLINK
from cdcctl.settings import Settings
from tests.support import expressions, postgres
from tests.support.command import ROOT
from tests.support.translating import Translator

pytestmark = pytest.mark.services
# Postgres may skip a part that fails, or meet it while it simplifies constants.
ORDER_IS_OPEN = re.compile(r" (AND|OR|IN|ANY|ALL) ")
# What the docs name as failing a job, though Postgres has an answer.
LIMITS = re.compile("ISO's style|infinite")


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    settings, classes = Settings(), tmp_path_factory.mktemp("classes")
    packages = Packages(settings)
    packages.fetch("flink", Progress())
    plugin, flink = FLINK.build(packages, settings, Progress()), packages.path("flink")
    class_path, java = (
        f"{classes}:{plugin}/cdcctl/*:{flink}/*:{flink}/dist/*",
        programs.java_home(settings, Progress()) / "bin",
    )
    subprocess.run(
        [java / "javac", "-proc:none", "-cp", class_path, "-d", classes, ROOT / "tests/support/Evaluate.java"],
        check=True,
    )

    def run(tasks, zone):
        command = [java / "java", "-cp", class_path, "cdcctl.flink.query.Evaluate", zone]
        return json.loads(
            subprocess.run(command, input=json.dumps(tasks).encode(), stdout=subprocess.PIPE, check=True).stdout
        )

    return run


def disagreements(server, evaluate, seed, count, zone, locale):
    server.sql(f"CREATE DATABASE drawn TEMPLATE template0 {locale}")
    server.sql(f"ALTER DATABASE drawn SET TimeZone = '{zone}'")
    with server.connect("drawn") as source:
        expressions.make_samples(source, seed, 40)
        translate, drawn, tasks = Translator(server, "drawn"), expressions.drawn(seed, count), {}
        theirs = {expression: expressions.tried(source, expression) for expression in drawn}
        source.execute(f"SET TimeZone = '{SESSION['TimeZone']}'")
        texts = source.execute("SELECT * FROM samples ORDER BY 1").pgresult
    for expression in drawn:
        try:
            table, projection, _ = translate(f"SELECT sample, {expression} AS answer FROM samples").plan
        except Mistake as refusal:
            yield f"{expression} is refused: {refusal.cause}"
            continue
        cells = ([texts.get_value(row, number - 1) for number in table["columns"]] for row in range(texts.ntuples))
        rows = [[cell if cell is None else cell.decode() for cell in row] for row in cells]
        answer = projection["select"][1]
        # Not as padded for the warehouse.
        is_padded = answer.get("detail") == "Numeric.roundTo" and not expression.startswith("round(")
        tasks[expression] = {"expression": answer["args"][0] if is_padded else answer, "rows": rows}
    for (expression, task), found in zip(tasks.items(), evaluate(list(tasks.values()), zone), strict=True):
        expected = theirs[expression]
        for (_, answer, failure), (our_answer, our_failure), row in zip(expected, found, task["rows"], strict=True):
            is_excused = LIMITS.search(our_failure or "") or (failure and ORDER_IS_OPEN.search(expression))
            if (answer, bool(failure)) != (our_answer, bool(our_failure)) and not is_excused:
                yield f"{expression} of {row[1:]} is {failure or answer!r}, not {our_failure or our_answer!r}"
                break


ICU = "LOCALE_PROVIDER icu ICU_LOCALE 'en'"


@pytest.mark.parametrize(
    ("major", "seed", "count", "zone", "locale"),
    [
        (None, 1, 500, "Europe/Paris", "LOCALE 'C.UTF-8'"),
        pytest.param(14, 2, 2500, "UTC", "", marks=pytest.mark.slow),
        pytest.param(None, 3, 2500, "America/New_York", ICU, marks=pytest.mark.slow),
        pytest.param(
            18, 4, 2500, "Australia/Lord_Howe", "LOCALE_PROVIDER builtin LOCALE 'C.UTF-8'", marks=pytest.mark.slow
        ),
    ],
)
def test_none_is_wrong(evaluate, major, seed, count, zone, locale):
    with postgres.server(major=major) as server:
        wrong = list(disagreements(server, evaluate, seed, count, zone, locale))
    assert not wrong, "\n".join(sorted(wrong, key=len)[:60])
