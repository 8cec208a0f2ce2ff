"""Awkward values of Postgres's built-in types, each of which its warehouse type can hold."""

from cdcctl.tables.patterns import literal
from tests.support.exactness import assert_exact

SAMPLES = {
    "bool": ["t", "f"],
    "int2": ["-32768", "32767"],
    "int4": ["-2147483648", "0"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "oid": ["4294967295"],
    "float4": ["NaN", "-Infinity", "1e-45", "3.4028235e38", "-0", "4286964.25", "0.1"],
    "float8": ["NaN", "Infinity", "5e-324", "1e23", "-0", "1e15", "0.30000000000000004"],
    "numeric": ["NaN", "-Infinity", "1e-40", "1.500"],
    "numeric(38, 10)": ["-9999999999999999999999999999.9999999999", "0.0000000001"],
    "numeric(3, 3)": ["0.123", "-0.001", "0"],
    "money": ["-92233720368547758.07", "0.5"],
    "text": ["", "NULL", ' "quoted", {braced} \\ \t\n\r\x0b\x0c', "😀 é", "\\N", "null"],
    "char(5)": ["ab"],
    '"char"': ["x"],
    "name": ["a name"],
    "bytea": ["\\x", "\\x00ff5c22"],
    "uuid": ["ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "json": ['{"k": 1,  "k": 2}', "null", '"a\\"b"', "1e400"],
    "jsonb": ['{"n": 0.12345678901234567890123}', "[]"],
    "xml": ["<a b='c'>d</a>"],
    "date": ["4713-01-01 BC", "infinity", "-infinity", "1582-10-10", "5874897-12-31", "0001-01-01"],
    "time": ["24:00:00", "00:00:00.000001", "12:00:00.5"],
    "timetz": ["24:00:00-15:59", "01:02:03.4+05:45", "00:00:00+00"],
    "timestamp": ["0333-11-05 06:30:00.5 BC", "infinity", "1969-12-31 23:59:59.999999", "20244-02-03"],
    "timestamptz": ["0333-11-05 06:30+00 BC", "-infinity", "1582-10-10 12:00+00", "2024-03-31 02:30:00.25+02"],
    "interval": [
        "1 mon",
        "30 days",
        "720:00:00",
        "-1 year -2 mons +3 days -04:05:06.000007",
        "0",
        "-1 day +01:00",
        "1 day",
    ],
    "bit(3)": ["101"],
    "varbit": ["", "1"],
    "inet": ["10.0.0.1", "::1/64"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(1.5,NaN)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),2>"],
    "tsvector": ["'a b':1A c"],
    "tsquery": ["a & !b"],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "pg_lsn": ["FF/1"],
    "pg_snapshot": ["10:20:12"],
    "tid": ["(1,2)"],
    "xid8": ["18446744073709551615"],
    "regclass": ["pg_class"],
    "int4range": ["empty", "[1,)"],
    "tstzrange": ["[2024-01-01 00:00+02,infinity)"],
    "nummultirange": ["{[1.5,2),(3,4]}"],
}


def assert_every_type_and_its_array_are_exact(own, source, schema):
    """When copied, and when streamed. Returns the types, in the order of the columns."""
    source.sql(f"""
        CREATE EXTENSION IF NOT EXISTS hstore SCHEMA {schema}; CREATE EXTENSION IF NOT EXISTS citext SCHEMA {schema};
        CREATE DOMAIN {schema}.price AS numeric(8, 2); CREATE DOMAIN {schema}.ints AS int[]""")
    own_types = {"hstore": ['a=>1,"b c"=>NULL'], "citext": ["MiXed"], "price": ["1.5"], "ints": ["{1,2}"]}
    samples = SAMPLES | {f"{schema}.{name}": values for name, values in own_types.items()}
    columns = ", ".join(f"c{n} {type_}, a{n} {type_}[]" for n, type_ in enumerate(samples))

    def cells(row, type_, values):
        scalar = f"{literal(values[row % len(values)])}::{type_}"
        return f"{scalar}, ARRAY[{scalar}, NULL::{type_}]"

    rows = [f"({row}, {', '.join(cells(row, *sample) for sample in samples.items())})" for row in range(8)]
    source.sql(f"""
        CREATE TABLE {schema}.keyed (id int PRIMARY KEY, {columns});
        INSERT INTO {schema}.keyed VALUES {", ".join(rows)};
        INSERT INTO {schema}.keyed (id) VALUES (99);
        CREATE TABLE {schema}.keyless AS TABLE {schema}.keyed; ALTER TABLE {schema}.keyless REPLICA IDENTITY FULL""")
    own.wait()
    assert_exact(own, schema)
    source.sql(f"UPDATE {schema}.keyed SET id = id + 100; UPDATE {schema}.keyless SET id = id + 100")
    own.wait()
    assert_exact(own, schema)
    own.run("verify", f"{schema}.*")
    return list(samples)
