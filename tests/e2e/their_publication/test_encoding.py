import pytest

from tests.support.exactness import assert_exact

BAD = r"convert_from('\x81', 'WIN1252')"


def test_text_is_converted_on_both_paths(own, source, schema):
    source.sql(f"""CREATE TABLE {schema}.t ("größe" text PRIMARY KEY); INSERT INTO {schema}.t VALUES ('€ œ')""")
    own.wait()
    source.sql(f"INSERT INTO {schema}.t VALUES ('Ÿ ž £')")
    own.wait()
    assert own.rows(f'SELECT "größe" FROM {schema}.t ORDER BY 1') == [["Ÿ ž £"], ["€ œ"]]
    assert own.table(schema, "t").copies == 1


@pytest.mark.parametrize(
    "spoil",
    [
        f"INSERT INTO {{t}} VALUES (1, {BAD})",
        f"DO $$BEGIN EXECUTE format('ALTER TABLE {{t}} ADD more text DEFAULT %L', {BAD}); END$$",
        f"DO $$BEGIN EXECUTE format('ALTER TABLE {{t}} ADD %I int', {BAD}); END$$; INSERT INTO {{t}} VALUES (1)",
    ],
    ids=["value", "default", "name"],
)
def test_a_byte_without_equivalent_stops_its_table_only(own, source, schema, spoil):
    source.sql(f"CREATE TABLE {schema}.notes (id int PRIMARY KEY, body text)")
    own.wait()
    source.sql(spoil.format(t=f"{schema}.notes"))
    source.sql(f"SELECT pg_logical_emit_message(true, {BAD}, 'x'); INSERT INTO steady DEFAULT VALUES")
    source.sql(f"DO $$BEGIN EXECUTE format('CREATE TABLE {schema}.%I (id int)', {BAD}); END$$")
    stopped = own.wait().stopped
    assert list(stopped) == [f"{schema}.notes"]
    assert "UTF-8" in stopped[f"{schema}.notes"]
    assert_exact(own, "public")
    source.sql(f"SET client_min_messages = error; DO $$BEGIN EXECUTE format('DROP TABLE {schema}.%I', {BAD}); END$$")
