import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdcctl.demo import job_examples
from cdcctl.errors import UsageError
from cdcctl.jobs import job_control
from cdcctl.jobs.dialect import dialects, job_files, script_names
from cdcctl.jobs.dialect.flink_sql import Input
from cdcctl.jobs.dialect.job_files import parse
from cdcctl.jobs.dialect.sql_text import render, statements, tokenize
from cdcctl.jobs.job_builder import find_key
from cdcctl.tables.patterns import literal
from cdcctl.tables.types import ColumnType
from tests.support.topics import schema_of

KNOWN = ["kafka", "source.password", "source.host", "publication"]
SOURCE = "CREATE TABLE s (a INT) WITH ('connector' = 'postgres-cdc', 'schema-name' = 'public', 'table-name' = 'a.*'"


def message(action, *arguments):
    with pytest.raises(UsageError) as raised:
        action(*arguments)
    return f"{raised.value.message} {raised.value.fix}"


@given(st.text())
def test_a_string_is_one_token_whatever_it_holds(text):
    first, second = statements(tokenize(f"SELECT {literal(text)}; -- it's;\n/* ; */ SELECT 2;;"))
    assert (first[1].value, second[0].line) == (text, text.count("\n") + 2)


def test_rendering_keeps_lines_and_hints_and_drops_comments():
    (select,) = statements(tokenize("-- one\n/* two\nthree */ SELECT/**/'a\nb',\u00a0/*+ h */ x<=1\nFROM t"))
    assert render(select) == "\n\nSELECT 'a\nb', /*+ h */ x<=1\nFROM t"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    path = tmp_path / "By City (2).SQL"
    path.write_bytes(
        "-- Key: id;\nSELECT id FROM t\nWHERE city = 'Malmö; x';\n".replace("\n", newline).encode(encoding)
    )
    (draft,) = job_control.read([path])
    select = parse(draft.job.sql, draft.job.file)
    assert (draft.job.name, select.key) == ("by_city_2", ["id"])
    assert (select.tokens[-1].value, select.tokens[-1].line) == ("Malmö; x", 3)


@pytest.mark.parametrize("name", ["", "..", "a/b", "ünï", "x" * 61, "a'b"])
def test_a_name_that_cannot_serve_is_refused(name):
    assert "--name" in message(job_files.job_name, name)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("-- nothing\n;", "f: it holds no statement"),
        ("SELECT 1,\n'open", "f, line 2: the ' here is never closed"),
        ("SELECT 1 /* open", "f, line 1: the /* here"),
        ("SELECT 1;\nSELECT 2", "f, line 1: a query shares the file"),
        ("\nDELETE FROM t", "f, line 2: a job cannot run DELETE"),
        ("CREATE TABLE t (a INT)", "it has no INSERT"),
        ("CREATE TABLE t WITH ('a' = 'b') AS SELECT 1", "starts a job of its own"),
        ("INSERT INTO t VALUES (1);\nSET 'a' = 'b'", "f, line 2: a file's INSERTs all start together"),
    ],
)
def test_mistakes_that_need_no_flink(text, told):
    assert told in message(parse, text, "f")


def test_flinks_sql_may_not_read_the_clock():
    assert "f, line 2: now changes by itself" in message(
        lambda: parse("SELECT `a` FROM t\nWHERE b > now()", "f").tokens
    )


def test_spaces_that_were_pasted_from_a_page_leave_a_query_in_postgress_sql():
    select = parse("\ufeffSELECT\u00a0a,\u200b '\u00a0', $$'\u00a0$$, E'\\'\u00a0'\u2003FROM t -- it's", "f")
    assert select.has_postgres_syntax
    assert select.sql == " SELECT a,  '\u00a0', $$'\u00a0$$, E'\\'\u00a0' FROM t -- it's"


@pytest.mark.parametrize("wrapping", ["{}", "BEGIN STATEMENT SET; {} END;", "EXECUTE STATEMENT SET BEGIN {} END"])
def test_a_script_s_inserts_and_sinks(wrapping):
    tables = "CREATE TABLE a (x INT) WITH ('topic' = 'one'); CREATE TEMPORARY TABLE IF NOT EXISTS d.`b` (x INT);"
    script = parse(tables + wrapping.format("INSERT INTO d.b SELECT * FROM a; INSERT INTO c VALUES (1);"), "f")
    assert (len(script.inserts), [table.name for table in script.sinks]) == (2, ["b"])
    assert script.definitions[0].option("topic") == "one"


@pytest.mark.parametrize(
    ("query", "total", "has_a_row"),
    [
        ("SELECT round(avg(a), 2) FROM (SELECT a FROM t GROUP BY a)", True, True),
        ("SELECT count(*) FROM t HAVING count(*) < 5", True, False),
        ("SELECT a, (SELECT max(b) FROM u) FROM t", False, False),
        ("SELECT count(*) FROM t UNION ALL SELECT count(*) FROM u", False, False),
        ("SELECT count(*) FROM t GROUP BY a", False, False),
    ],
)
def test_totals(query, total, has_a_row):
    select = parse(query, "f")
    assert (select.is_total, select.always_has_a_row) == (total, has_a_row)


@pytest.mark.parametrize(
    ("query", "for_flink"),
    [
        ("SELECT a FROM t ORDER BY a", "SELECT a FROM t"),
        ('SELECT "a`b", avg(DISTINCT a - 1)', "SELECT `a``b`, avg(DISTINCT 0.0 + ( a - 1))"),
        (
            "SELECT 1 ORDER BY sum(a), b DESC LIMIT 1",
            "SELECT 1 ORDER BY sum( CAST(0 AS BIGINT) + (a)) NULLS LAST, b DESC NULLS FIRST LIMIT 1",
        ),
        (
            "SELECT f() OVER (ORDER BY g(a, b), c NULLS FIRST)",
            "SELECT f() OVER (ORDER BY g(a, b) NULLS LAST, c NULLS FIRST)",
        ),
    ],
)
def test_flink_is_told_to_count_and_sort_as_postgres_does(query, for_flink):
    assert render(dialects.for_flink(parse(query, "f").tokens)) == for_flink


def test_a_total_of_floats_is_respelt_and_the_others_are_widened():
    tokens = parse("SELECT avg(a), stddev(DISTINCT f(b))", "f").tokens
    respelt = render(dialects.for_flink(tokens, dialects.totals(tokens)[1:]))
    assert respelt == "SELECT avg( 0.0 + (a)), _cdc_float_total(DISTINCT f(b), 'STDDEV')"


@pytest.mark.parametrize(
    ("query", "compared"),
    [
        ("SELECT * FROM t", "id"),
        ("SELECT id, t.a AS b2, b FROM public.t WHERE id > 1", "id"),
        ("SELECT id, a, b + 1 AS c FROM t", "id b"),
        ("SELECT id, 1 + t.a, greatest(1, b, 2) FROM t", "id a b"),
        ("SELECT * FROM t WHERE a > 1", "id a"),
        ("SELECT DISTINCT * FROM t", "id a b"),
        ("SELECT * FROM t, u", "id a b"),
        ("SELECT * FROM t ORDER BY id LIMIT 1", "id a b"),
        ("SELECT * FROM (SELECT id, a AS x FROM t) WHERE x > 1", "id a b"),
        ("-- key: id\nSELECT * FROM t", "id a b"),
    ],
)
def test_only_a_plain_select_passes_a_column_on_without_comparing_it(query, compared):
    table_schema = schema_of(dict.fromkeys(["id", "a", "b"], ColumnType(kind="float8")), keyed=True)
    assert parse(query, "f").compared(Input(table_schema, table_schema.copied, bare=True)) == set(compared.split())


@given(st.text())
def test_a_value_stays_text(value):
    tokens = script_names.filled(tokenize("SET 'a' = '<${x}> $${x}'"), {"x": value})
    assert [token.value for token in tokenize(render(tokens))] == ["SET", "a", "=", f"<{value}> ${{x}}"]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("CREATE TABLE t (a INT) WITH (\n'url' = '?password=${source.password}');", "f, line 2: ${source.password} is"),
        ("INSERT INTO t /*+ OPTIONS('a' = 'b') */ VALUES ('${source.password}');", "is a secret"),
        ("CREATE TABLE t (a INT) WITH ('hostname' = '${source.hots}');", "Did you mean ${source.host}?"),
        ("CREATE TABLE t (a INT) WITH ('servers' = ${kafka});", "is not in quotes"),
    ],
)
def test_names_in_the_wrong_place(text, told):
    assert told in message(script_names.check, parse(f"{text} INSERT INTO t VALUES (1)", "f"), "f", KNOWN)


def test_postgres_cdc_needs_a_publication_that_is_safe_and_has_its_table():
    def check(options, followed):
        script = parse(f"{SOURCE}{options}); INSERT INTO t SELECT * FROM s", "f")
        script_names.check_sources(script, "f", {}, [("public", followed)])

    ours = ", 'debezium.publication.name' = '${publication}'"
    assert "may publish every table" in message(check, "", "apples")
    assert "does not follow public.a.*" in message(check, ours, "pears")
    check(ours, "apples")


@given(st.integers(1, 40), st.lists(st.sets(st.integers(0, 45), min_size=1, max_size=4), max_size=3))
def test_the_key_is_unique_and_has_no_spare_column(width, keys):
    def is_unique(names):
        return any(key <= set(map(int, names)) for key in keys)

    names = list(map(str, range(width)))
    key = find_key(names, is_unique)
    assert (key is not None) == is_unique(names)
    assert key is None or (is_unique(key) and not any(is_unique(set(key) - {name}) for name in key))


def test_there_are_four_examples_in_sql_and_each_writes_one_table():
    jobs = [job_examples.draft(name).job for name in job_examples.summaries()]
    scripts = [parse(job.sql, job.name) for job in jobs if not job.program]
    assert [len(script.sinks) for script in scripts] == [1] * 4
