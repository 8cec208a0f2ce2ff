"""`init`, the plan of a first `up`, and the SQL that `source check` prints. No pipeline is started."""

import re

import pytest

from cdcctl import settings
from cdcctl.errors import UsageError
from cdcctl.lifecycle import plans
from cdcctl.settings import file
from tests.support import postgres


def test_init_describes_a_source_and_its_suggestions_work(cdcctl, server):
    server.sql("""
        CREATE TABLE people (id int PRIMARY KEY, email text, "Birth Date" date, colour text);
        CREATE TABLE "odd
        name" (n int)""")
    cdcctl.run("init", "--source", server.url())
    path = cdcctl.folder / "cdcctl.toml"
    text = path.read_text()
    assert postgres.PASSWORD not in text and "about 2 rows" in text and "It would be stopped" in text
    assert (cdcctl.folder / ".secrets/source_password").stat().st_mode & 0o777 == 0o600
    assert "Replace cdcctl.toml" in cdcctl.fails("init", "--source", server.url(), code=2)
    path.write_text(re.sub(r"(?m)^# (\[table|exclude)", r"\1", text))
    assert file.parse(path.read_text()).settings["table_rules"] == {
        "public.people": {"exclude": ["email", '"Birth Date"']}
    }
    planned = cdcctl.json("up", "--dry-run")
    assert planned["differs"] and {"public.people", "public.orders"} <= {each["name"] for each in planned["changes"]}


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ('where = "id >"', "not valid SQL"),
        ('where = "true; DROP TABLE orders"', "more than one condition"),
        ('where = "id = 1 LIMIT 1"', "more than one condition"),
        ('where = "id > random()"', "uses random"),
        ('where = "id IN (SELECT 1)"', "uses a subquery"),
        ("where = \"id < 'now'::date - '2020-01-01'\"", "uses 'now'"),
        ('where = "di = 1"', "reads di, which is none of its columns"),
        ("where = \"id = 'one'\"", "invalid input syntax"),
        ('columns = ["di"]', "orders.di matches nothing"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused_by_the_plan(server, tmp_path, monkeypatch, rule, said):
    monkeypatch.chdir(tmp_path)
    file.PATH.write_text(f"[table.orders]\n{rule}\n")
    with pytest.raises(UsageError, match=said):
        plans.make(settings.load({"source": server.url(), "runtime": "local"}))


@pytest.mark.parametrize("publication", ["", "theirs"])
def test_what_source_check_prints_can_be_pasted_and_lasts(cdcctl, server, publication):
    name = f"pasted_{publication}"
    server.sql(f"CREATE ROLE {name}_app; CREATE ROLE {name} LOGIN PASSWORD '{postgres.PASSWORD}'")
    server.sql(f"CREATE DATABASE {name} OWNER {name}_app")
    tables = 'CREATE SCHEMA "It\'s"; CREATE TABLE "It\'s".t (n int); CREATE TABLE "It\'s"."a\nb" (id int PRIMARY KEY)'
    server.sql(f"SET ROLE {name}_app; {tables}", name)
    arguments = ["source", "check", "--source", server.url(name, user=name)]
    if publication:
        server.sql("CREATE PUBLICATION theirs FOR ALL TABLES", name)
        arguments += ["--publication", publication]
    for _ in range(3):
        if (checked := cdcctl.run(*arguments, code=None)).returncode:
            server.psql(checked.stdout[checked.stdout.index("\n-- ") :], name)
    server.sql(f'SET ROLE {name}_app; CREATE TABLE "It\'s".later (id int PRIMARY KEY)', name)
    assert cdcctl.json(*arguments)["ok"]
    assert server.sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'It''s'", name) == [
        (f"{name}_app",)
    ]
