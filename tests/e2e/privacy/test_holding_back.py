import shlex

from tests.e2e.privacy.conftest import SECRET
from tests.support.traces import traces

ORDINARY_WORK = f"""
    CREATE TABLE backup AS SELECT *, ssn AS tax_id FROM people; ALTER TABLE backup ADD PRIMARY KEY (id);
    CREATE TABLE few AS SELECT id, mail FROM people; ALTER TABLE few ADD PRIMARY KEY (id);
    CREATE TABLE by_ssn AS SELECT ssn, id FROM people; ALTER TABLE by_ssn ADD PRIMARY KEY (ssn);
    ALTER TABLE people DETACH PARTITION people_1990;
    CREATE TABLE audit (id serial PRIMARY KEY, was people_1990[]);
    INSERT INTO audit (was) SELECT ARRAY[p] FROM people_1990 p;
    CREATE SCHEMA repack; CREATE TABLE repack.log_16400 (id serial PRIMARY KEY, "row" text);
    INSERT INTO repack.log_16400 ("row") SELECT p::text FROM people p;
    CREATE TABLE pgosc_st_people_1a2b AS SELECT id, ssn AS renamed FROM people;
    ALTER TABLE pgosc_st_people_1a2b ADD PRIMARY KEY (id);
    ALTER TABLE people ADD ssn_v2 text; UPDATE people SET ssn_v2 = ssn;
    ALTER TABLE people ADD fallback text DEFAULT '{SECRET}', ADD "nick name" text DEFAULT 'harmless'"""


def held_back(cdcctl):
    tables = cdcctl.json("table", "list")["tables"]
    return {
        table["name"]: {each["column"]: each for each in table["held_back"]}
        for table in tables
        if table["state"] != "dropped"
    }


def test_ordinary_work_on_the_source_shows_no_hidden_value(private, source):
    source.psql(ORDINARY_WORK)
    stopped = private.wait().stopped
    source.sql(f"INSERT INTO people VALUES (7, 1991, '{SECRET}', '{SECRET}', '{SECRET}')")
    private.run("verify", "people", "backup", "audit", "letters")
    assert not traces(private, SECRET)

    held = held_back(private)
    assert {name: list(columns) for name, columns in held.items() if columns} == {
        "audit": ["was"],
        "backup": ["ssn", "mail", "tax_id"],
        "by_ssn": ["ssn"],
        "few": ["mail"],
        "people": ["ssn_v2", "fallback", "nick name"],
        "people_1990": ["ssn", "mail"],
    }
    assert not {"log_16400", "pgosc_st_people_1a2b"} & held.keys()
    assert "`cdcctl table allow public.by_ssn.ssn`" in stopped["public.by_ssn"]
    assert private.rows("FROM backup WHERE id = 1") == [[1, 1991]]
    assert private.rows("FROM letters") == [[1, "in the clear"]]

    line = held["people"]["nick name"]["allow"]
    assert line in private.run("table", "list").stdout and line in private.run("status", code=None).stdout
    assert "--yes" in private.fails(*shlex.split(line)[1:], code=2)
    assert "changing that setting" in private.fails("table", "allow", "people.ssn", "--yes", code=2)
    private.run(*shlex.split(line)[1:], "--yes")
    source.sql("DROP TABLE by_ssn")
    private.wait()
    assert private.rows('SELECT DISTINCT "nick name" FROM people') == [["harmless"]]
    assert private.json("status")["healthy"]
    assert not traces(private, SECRET)


def test_up_asks_before_it_exposes_a_column(private):
    keeper = private.pid("keeper")
    told = private.fails("up", code=2, CDCCTL_EXCLUDE_COLUMNS="")
    assert "public.people.ssn in the clear" in told and "--yes" in told
    assert "public.people.mail in the clear" in private.fails("up", code=2, CDCCTL_HASH_COLUMNS="letters.mail")
    plan = private.json("up", "--dry-run", CDCCTL_EXCLUDE_COLUMNS="", CDCCTL_HASH_COLUMNS="people.mail,people.ssn")
    assert plan["exposes"] == [{"column": "public.people.ssn", "hashed": True}]
    assert (private.pipeline.home.settings.exclude_columns, private.pid("keeper")) == (["people.ssn"], keeper)


def test_a_script_cannot_read_a_hidden_column_past_the_pipeline(private):
    (private.folder / "past.sql").write_text("""
        CREATE TABLE straight (id INT, ssn STRING) WITH (
            'connector' = 'postgres-cdc', 'database-name' = '${source.database}', 'schema-name' = 'public',
            'table-name' = 'peo.*', 'debezium.publication.name' = '${publication}');
        CREATE TABLE shown (id INT, ssn STRING) WITH ('connector' = 'print');
        INSERT INTO shown SELECT * FROM straight""")
    assert "line 2: straight would read public.people.ssn" in private.fails("flink", "submit", "past.sql", code=2)
