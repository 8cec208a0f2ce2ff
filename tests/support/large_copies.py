"""Tables that are large enough for a loader to read their copies by whole record batches."""

CHECKSUM = "SELECT count(*), sum(id), count(note), sum(length(note) * (id % 97)), count(amount) FROM {}"


def create(cdcctl, table, rows, *, keyed=True):
    cdcctl.sql(f"""
        CREATE TABLE {table} (id int {"PRIMARY KEY" if keyed else ""}, note text, amount numeric(9, 2));
        ALTER TABLE {table} REPLICA IDENTITY {"DEFAULT" if keyed else "FULL"};
        INSERT INTO {table}
        SELECT n, (ARRAY['', 'plain', E'é\\t\\\\N', NULL])[n % 4 + 1], nullif(n % 7, 0) / 4.0
        FROM generate_series(1, {rows}) n""")


def assert_loaded_in_bulk(cdcctl, schema, name):
    assert not cdcctl.wait(400).stopped
    checksum = CHECKSUM.format(f"{schema}.{name}")
    assert list(map(int, cdcctl.rows(checksum)[0])) == list(cdcctl.sql(checksum)[0])
    assert cdcctl.json("verify", f"{schema}.{name}")["equal"]
    log = cdcctl.run("logs", cdcctl.pipeline.warehouse().loader_service, "-n", "1000").stdout
    assert f".{schema}.{name} by whole record batches" in log
    assert f".{schema}.{name} is read record by record" not in log
