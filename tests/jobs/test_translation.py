"""What is made of a query in Postgres's SQL, and what is refused, on a real catalog."""

from collections import Counter

import pytest

from cdcctl.jobs.dialect.postgres.translation import NotPostgres
from cdcctl.jobs.dialect.sql_text import Mistake
from tests.support import queries
from tests.support.translating import Translator

SCHEMA = """
    CREATE TYPE mood AS ENUM ('sad', 'fine'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE COLLATION blind (PROVIDER = icu, LOCALE = 'und-u-ks-level2', DETERMINISTIC = false);
    CREATE TABLE people (
        id int PRIMARY KEY, name text COLLATE "en-x-icu", login text COLLATE blind, ssn text, mail text, team int,
        age positive, height float8, feeling mood, address inet, born timestamptz, wait interval, extra jsonb);
    CREATE TABLE teams (team int PRIMARY KEY, title text);
    CREATE TABLE parents (id int PRIMARY KEY); CREATE TABLE children () INHERITS (parents);
    CREATE SCHEMA "Other"; CREATE TABLE "Other"."Odd" ("Id" int PRIMARY KEY);
    CREATE VIEW adults AS SELECT id, mail FROM people WHERE age > 17; CREATE VIEW numbers AS SELECT id, ssn FROM people;
    CREATE MATERIALIZED VIEW stale AS SELECT * FROM teams;
    CREATE TABLE guarded (id int PRIMARY KEY); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
    CREATE VIEW through AS TABLE guarded;
    CREATE FUNCTION length(int) RETURNS int LANGUAGE sql AS 'SELECT 1'"""


@pytest.fixture(scope="module")
def translate(server):
    server.sql(f"{SCHEMA}; {queries.TABLES}")
    return Translator(server, hidden={"ssn": "exclude", "mail": "hash"})


@pytest.mark.parametrize(
    ("construct", "cause", "fix"),
    [
        ("max(name)", "order text by the collation en", 'COLLATE "C"'),
        ("count(DISTINCT login)", "nondeterministic collation", 'COLLATE "C"'),
        ("avg(height)", "avg of floats depends on the order", "avg(value::numeric)"),
        ("string_agg(mail, ',')", "without an order", "ORDER BY"),
        ("count(DISTINCT address)", "compare values of type inet", "Cast them to text"),
        ("max(address::text)", "a cast from inet to text", "when you query the result"),
        ("sum(power(age, 2)::numeric)", "power(double precision, double precision)", "product"),
        ("sum(length(id))", "public.length(integer)", "streaming-sql.md"),
        ("sum(team::positive)", "the domain", "base type"),
        ("count(*) FILTER (WHERE born > now())", "now() changes by itself", "when you query"),
        ("count(*) FILTER (WHERE born > 'yesterday')", "'yesterday' changes by itself", "when you query"),
        ("count(*) FILTER (WHERE born > CURRENT_DATE)", "CURRENT_DATE changes by itself", "when you query"),
        ("max(born AT TIME ZONE 'EST')", "the time zone EST", "Europe/Paris"),
        ("max(to_char(born, 'DDth'))", "the pattern at 'DDth'", "double quotes"),
        ("max(extract(century FROM born))", "the field century", "one of epoch"),
        (r"count(*) FILTER (WHERE mail ~ '(a)\1')", r"\1 in a regular expression", "greedy"),
        ("max(substring(mail FROM 'a|ab'))", "| or a repeated group", "CASE"),
        ("rank() OVER (ORDER BY 1)", "window function rank()", "row_number()"),
        ("row_number() OVER (ORDER BY count(*))", "cannot keep this window function", "<= N"),
        ("percentile_cont(0.5) WITHIN GROUP (ORDER BY age)", "percentile_cont", "streaming-sql.md"),
        ("count(people)", "people is no column", "one by one"),
        ("(SELECT count(*) FROM stale)", "does not carry public.stale", "table list"),
        ("(SELECT count(*) FROM parents)", "others inherit from", "ONLY"),
        ("(SELECT count(*) FROM through)", "row-level security", "table itself"),
        ("(SELECT count(*) FROM streams.script)", "script, which is in Flink's SQL", "Postgres's SQL"),
        ("(SELECT count(*) FROM streams.loop)", "streams.loop reads itself", "Change"),
    ],
)
def test_a_refusal_gives_the_line_the_construct_and_a_way(translate, construct, cause, fix):
    with pytest.raises(Mistake) as raised:
        translate(
            f"-- é😀\nSELECT count(*) AS n,\n{construct} AS x\nFROM\npeople", script=None, loop="TABLE streams.loop"
        )
    assert not isinstance(raised.value, NotPostgres)
    assert raised.value.message.startswith("q.sql, line 3: ") and cause in raised.value.message
    assert fix in raised.value.fix


@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("SELECT name FROM people", "cannot tell which columns identify a row"),
        ("SELECT id, id FROM people", "a second column named id"),
        ("SELECT wait, count(*) FROM people GROUP BY 1", "the interval wait cannot be part"),
        ("SELECT team, count(*) FROM people GROUP BY ROLLUP (team)", "cannot use ROLLUP"),
        ("WITH RECURSIVE t AS (TABLE teams) TABLE t", "WITH RECURSIVE"),
        ("WITH gone AS (DELETE FROM teams RETURNING *) TABLE gone", "only reads"),
        ("SELECT * FROM teams FOR UPDATE", "only reads"),
        ("SELECT 1 AS one", "reads no captured table"),
        ("SELECT * FROM teams ORDER BY team LIMIT 100001", "at most the first 100,000"),
    ],
)
def test_other_refusals(translate, query, told):
    with pytest.raises(Mistake, match=told):
        translate(query)


@pytest.mark.parametrize(
    "query", ["SELECT id,\nssn FROM people", "\nTABLE numbers", "SELECT\nDATE_FORMAT(born, 'y') FROM people"]
)
def test_what_postgres_does_not_take_is_told_apart(translate, query):
    with pytest.raises(NotPostgres, match=r"line 2: .* does not exist"):
        translate(query)


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT * FROM people JOIN teams USING (team)", ["id"]),
        ("SELECT * FROM people FULL JOIN teams USING (team)", None),
        ("SELECT t.*, count(*) FROM teams t LEFT JOIN people p ON p.team = t.team GROUP BY t.team", ["team"]),
        ("SELECT DISTINCT ON (name) name, born FROM people ORDER BY name, born DESC", ["name"]),
        ("SELECT Feeling AS F, COUNT(*) FROM PEOPLE GROUP BY f", ["f"]),
        ("SELECT id FROM people UNION SELECT team FROM teams", ["id"]),
        ("SELECT id FROM people UNION ALL SELECT team FROM teams", None),
        ("SELECT id, n, item FROM people, jsonb_array_elements(extra) WITH ORDINALITY e (item, n)", ["id", "n"]),
        ("SELECT count(*) FROM ONLY parents", []),
        ('-- KEY: id\r\nSELECT "Id" FROM "Odd";', ["Id"]),
        ("WITH people AS (SELECT id + 0 AS n, id FROM people) SELECT * FROM people", ["id"]),
        ("SELECT * FROM adults", ["id"]),
    ],
)
def test_keys(translate, query, key):
    if key is None:
        with pytest.raises(Mistake, match="cannot tell"):
            translate(query)
    else:
        assert translate(query).key == key


def test_a_derived_key_is_unique_in_postgress_answer(translate, server):
    keyed = 0
    with server.connect() as source:
        queries.write(source, 1, 200)
        for query in queries.drawn(5, 200):
            try:
                key = translate(query).key
            except Mistake as refusal:
                assert "cannot tell" in refusal.message, query
                continue
            keyed += 1
            assert max(Counter(source.execute(f"SELECT {', '.join(key)} FROM ({query}) q")).values(), default=1) == 1, (
                query
            )
    assert keyed > 60


def test_postgres_runs_the_users_text_on_what_the_pipeline_carries(translate):
    assert translate("SELECT  *\nFROM teams -- all\n;").sql == 'SELECT  *\nFROM "public"."teams" -- all\n'
    found = translate("SELECT * FROM people WHERE feeling = 'sad'::mood")
    assert "ssn" not in found.sql + str(found.columns) and "sha256" in found.sql and '"public"."mood"' in found.sql
