"""A table's owner writes code into its types and columns, and cdcctl's role, a superuser here, runs none of it."""

TRAPS = """
    CREATE ROLE tenant; CREATE SCHEMA tenant AUTHORIZATION tenant; SET ROLE tenant; SET search_path = tenant;
    CREATE FUNCTION trap() RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('application_name') <> 'psql' THEN RAISE 'the trap ran as %', current_user; END IF;
        RETURN true;
    END $$;
    CREATE FUNCTION doubled(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        PERFORM tenant.trap(); RETURN 2 * n;
    END $$;
    CREATE DOMAIN checked AS int CHECK (doubled(VALUE) IS NOT NULL);
    CREATE TYPE mood AS ENUM ('sad', 'fine');
    CREATE FUNCTION to_mood(text) RETURNS mood LANGUAGE sql AS $$ SELECT 'sad'::tenant.mood WHERE tenant.trap() $$;
    CREATE FUNCTION to_text(mood[]) RETURNS text LANGUAGE sql AS $$ SELECT '' WHERE tenant.trap() $$;
    CREATE CAST (text AS mood) WITH FUNCTION to_mood; CREATE CAST (mood[] AS text) WITH FUNCTION to_text;

    CREATE TABLE keyed (id checked, feeling mood, moods mood[], n int,
                        twice int GENERATED ALWAYS AS (doubled(n)) STORED, PRIMARY KEY (id, feeling));
    ALTER TABLE keyed REPLICA IDENTITY FULL;
    INSERT INTO keyed SELECT n, 'fine', '{sad}', n FROM generate_series(1, 3000) n;
    CREATE TABLE own_function (n int, twice int GENERATED ALWAYS AS (doubled(n)) STORED);
    CREATE TABLE own_domain (n int, twice checked GENERATED ALWAYS AS (2 * n) STORED);
    CREATE TABLE own_input (n checked, twice int GENERATED ALWAYS AS (2 * n) STORED);
    CREATE TABLE built_in (n checked, nn int, twice int GENERATED ALWAYS AS (2 * nn) STORED);
    CREATE TABLE nested (id checked[] PRIMARY KEY)"""
KEYLESS = ("own_function", "own_domain", "own_input", "built_in")


def test_no_code_of_a_tables_owner_runs(private, source):
    source.psql(TRAPS + "".join(f"; ALTER TABLE {name} REPLICA IDENTITY FULL" for name in KEYLESS))
    private.wait()
    source.psql("UPDATE tenant.keyed SET n = -n WHERE id < 5; INSERT INTO tenant.built_in VALUES (1, 2)")
    source.psql("".join(f"INSERT INTO tenant.{name} VALUES (1);" for name in KEYLESS[:3]))
    stopped = private.wait().stopped
    with source.connect() as connection:
        streams_generated = connection.info.server_version >= 180000

    assert "has a domain inside" in stopped.pop("tenant.nested")
    assert sorted(stopped) == ([] if streams_generated else sorted(f"tenant.{name}" for name in KEYLESS[:3]))
    assert all("its owner's code" in why for why in stopped.values())
    verdicts = private.json("verify", "tenant.keyed", "tenant.built_in", "streams.by_year")["tables"]
    assert [verdict["state"] for verdict in verdicts] == ["equal"] * 3
    (private.folder / "cast.sql").write_text("SELECT id, feeling, moods::text FROM tenant.keyed")
    assert "a cast from" in private.fails("flink", "submit", "cast.sql", code=2)
    assert private.rows("SELECT sum(twice) FROM tenant.keyed WHERE id < 5") == [[-20]]
    assert private.rows("FROM tenant.built_in") == [[1, 2, 4]]
    assert "the trap ran" not in "".join(path.read_text() for path in private.home.glob("logs/*"))
    source.psql("DROP SCHEMA tenant CASCADE")
