"""Draws typed expressions, and rows of NULLs and edge values for them."""

import random
import re

from psycopg import sql

VALUES = {
    "bool": ["t", "f"],
    "int2": ["0", "1", "-1", "3", "7", "-32768", "32767"],
    "int4": ["0", "1", "-1", "2", "5", "-7", "100", "46341", "-2147483648", "2147483647"],
    "int8": ["0", "1", "-3", "12", "9007199254740993", "-9223372036854775808", "9223372036854775807"],
    "numeric": [
        *("0", "0.00", "1.5", "1.50", "2.5", "-2.5", "9.5", "100", "10000", "0.0001", "-0.004", "1234567.891"),
        *("1e-25", "123456789012345678901234567890123456789012.5", "NaN", "Infinity", "-Infinity"),
    ],
    "numeric(12, 2)": ["0", "0.5", "-0.5", "1.5", "19.99", "-1234.56", "9999999999.99", "NaN"],
    "float4": ["0", "-0", "0.1", "2.5", "-3.5", "16777216", "1e-45", "3.4028235e38", "1234567", "NaN", "Infinity"],
    "float8": [
        *("0", "-0", "0.1", "0.5", "2.5", "-1.5", "3", "1e15", "1e23", "123456.789", "5e-324", "1.7e308", "0.00001"),
        *("NaN", "Infinity", "-Infinity"),
    ],
    "text": [
        *("", " ", "a", "A", "ab ", "abc", "a,b,,c", "NULL", "a%b_c", "12", " -3 ", "1.5e2", "true", "x@y.org"),
        *("Straße İı ǅ", "ΟΔΟΣ", "é😀 \uffee", 'it\'s "q" \\ {}', "line\nbreak", "2024-02-29", "2024-03-31T02:30:00Z"),
    ],
    "varchar(9)": ["", "a", "b ", "Abc"],
    "char(4)": ["", "a", "ab", " a", "abc"],
    "date": [
        *("2024-02-29", "2024-01-31", "2023-01-01", "2021-01-03", "2024-12-30", "1969-12-31", "0001-01-01"),
        *("0044-03-15 BC", "12000-06-01", "infinity", "-infinity"),
    ],
    "time": ["00:00:00", "12:34:56.789", "23:59:59.999999", "24:00:00"],
    "timestamp": [
        *("2024-01-31 23:59:59.999999", "2024-03-31 02:30:00", "2024-10-27 02:30:00", "2023-01-01 00:00:00"),
        *("1969-12-31 12:00:00.5", "1850-06-01 01:02:03", "0044-03-15 12:00 BC", "infinity", "-infinity"),
    ],
    "timestamptz": [
        *("2024-03-30 01:30:00+00", "2024-10-27 00:30:00+00", "2024-10-27 01:30:00.25+00", "2023-12-31 23:30:00+00"),
        *("1999-12-31 23:59:59.999999+00", "1900-01-01 00:00:00+00", "infinity", "-infinity"),
    ],
    "interval": [
        *("0", "1 day", "24:00:00", "1 mon", "30 days", "-1 year -2 mons +3 days -04:05:06.7", "1 mon -1 day"),
        *("00:00:00.000001", "100 hours 30 minutes", "-90 seconds"),
    ],
    "mood": ["sad", "ok", "Happy"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "bytea": ["\\x", "\\x00ff", "\\x61"],
    "json": [
        *('{"a": 1, "a" : [1,  2.50], "b": {"a": "x\\n\\u00e9"}}', ' [1, "a", null, {"a": true}] ', '"a"', "null"),
        *("1e2", "{}"),
    ],
    "jsonb": [
        *('{"a": 1.50, "bb": [1, 2], "b": {"a": "x\\t\\"😀"}}', '{"a": 1.5}', '{"a": null}', '{"a": "12"}', "[]"),
        *('[1, "a", null, [2]]', '"a"', "null", "2.5", "true"),
    ],
    "int4[]": ["{}", "{1}", "{1,2,3}", "{2,NULL,2}", "{NULL}"],
    "text[]": ["{}", "{a}", '{a,"","NULL",NULL,"b c","q\\"\\\\"}', "{b,a}"],
}
MOOD = "CREATE TYPE mood AS ENUM ('sad', 'ok', 'Happy')"
COLUMNS = {
    re.sub(r"\W+", "_", type_).strip("_") + "_" * type_.endswith("]") + f"_{n}": type_ for type_ in VALUES for n in "ab"
}
# What each of the templates' types can be drawn as.
_FAMILIES = {
    "int": ["int2", "int4", "int8"],
    "small": ["int2"],
    "num": ["numeric", "numeric(12, 2)"],
    "float": ["float4", "float8"],
    "text": ["text", "text", "varchar(9)", "char(4)"],
    "ts": ["timestamp"],
    "tz": ["timestamptz"],
    "ints": ["int4[]"],
    "texts": ["text[]"],
}
_CHOICES = {
    "exact": "<int>|<num>",
    "number": "<int>|<num>|<float>",
    "dated": "<date>|<ts>|<tz>",
    "stamp": "<ts>|<tz>",
    "anyjson": "<json>|<jsonb>",
    "any": "<number>|<text>|<dated>|<bool>|<interval>|<mood>|<uuid>|<anyjson>|<ints>|<texts>|<time>|<bytea>",
    "n": "0|1|2|3|(-1)|(-2)|10|<small> % 9",
    "iso": "substring(<text> FROM '^2024-..-..T.*')|<dated>::text",
    "cmp": "=|<>|<|<=|>|>=",
    "sum": "+|-|*",
    "word": "'a'|''|','|'b'|' '|'😀'|<text>",
    "zone": "'UTC'|'Europe/Paris'|'america/new_york'|'Asia/Kathmandu'|'Australia/Lord_Howe'",
    "unit": "'year'|'quarter'|'month'|'WEEK'|'day'|'hour'|'minute'|'seconds'|'milliseconds'",
    "day_field": "year|isoyear|quarter|month|week|day|doy|dow|isodow|epoch",
    "clock_field": "hour|minute|second|milliseconds|microseconds|epoch",
    "like": r"'a%'|'%b%'|'_'|'%'|''|'a\%%'|'%_c'|'_😀%'|'STRA%'|'%δ_ς'|'%a%a%'|'ab_ '",
    "pattern": (
        r"'^a'|'b$'|'\d+'|'\w+'|'\s*'|'[a-c]{2}'|'[^a-z]'|'.'|'x*'|"
        r"'\.'|'(\w+)@(\w+)'|'[[:upper:]]'|'\mb'|'é.'|'(a?)(b*)\M'"
    ),
    "path": "'{a}'|'{b,a}'|'{a,1}'|'{-1}'|'{3,a}'|'{}'|'{0}'",
    "step": "'a'|'b'|'bb'|0|1|(-1)",
    "layout": (
        "'YYYY-MM-DD HH24:MI:SS.US'|'Day, FMDD Month YYYY'|'FMDay FMMonth dy DY mon MON'|'IYYY-\"W\"IW-ID'|'HH12:MI am'"
        "|'yyyy/mm/dd'|'Q DDD D WW YY'|'FMMM/FMDD/FMYY FMHH:FMMI:FMSS.MS PM'|'YYYYMMDD'"
    ),
    "digits": "'999'|'FM999,999.00'|'9,999,990.99'|'FM0000'|'FM999.99'|'99.999'|'0.0'|'FM9990.90'|'9,909'",
}
_TEMPLATES = {
    "bool": """<number> <cmp> <number> | <text> COLLATE "C" <cmp> <text> | <text> = <text> | <dated> <cmp> <dated>
        | <mood> <cmp> <mood> | <mood> > 'sad' | <interval> <cmp> <interval>
        | <bool> <cmp> <bool> | <uuid> <cmp> <uuid>
        | <time> <cmp> <time> | <ints> <cmp> <ints> | <jsonb> = <jsonb> | <bytea> <cmp> <bytea> | <date> < '2024-01-01'
        | <bool> AND <bool> | <bool> OR <bool> | NOT <bool> | <any> IS NULL | <bool> IS NOT TRUE | <bool> IS FALSE
        | <bool> IS UNKNOWN | <number> IS DISTINCT FROM <number> | <text> IS NOT DISTINCT FROM <text>
        | <number> BETWEEN <number> AND <number> | <int> NOT BETWEEN 0 AND 5 | <number> IN (1, 2.5, <number>)
        | <text> NOT IN ('a', 'ab', NULL) | <text> IN ('a', 'ab ') | <int> = ANY (<ints>) | <number> > ALL (<ints>)
        | <text> = ANY (<texts>) | <text> <> ALL ('{a,b}') | <text> ILIKE ANY (ARRAY[<like>, <like>])
        | <text> LIKE <like> | <text> NOT ILIKE <like> | <text> LIKE 'a!%%' ESCAPE '!' | <text> ~ <pattern>
        | <text> !~* <pattern> | <text> ~ '^(ab|A)+c?$' | starts_with(<text>, <word>) | <jsonb> ? 'a'
        | <jsonb> @> <jsonb> | <jsonb> @> '{"a": 1.5}' | <ints> @> <ints> | <texts> && <texts> | isfinite(<dated>)
        | <text>::bool | <int>::int4::bool | <jsonb>::bool""",
    "int": """<int> <sum> <int> | <int> / <int> | <int> % <n> | mod(<int>, <int>) | - <int> | abs(<int>) | <int> & <int>
        | <number>::int2 | CAST(<number> AS int) | <number>::bigint | <text>::int | <bool>::int | <jsonb>::int
        | length(<text>) | strpos(<text>, <word>) | position(<word> IN <text>) | <date> - <date> | cardinality(<ints>)
        | array_length(<texts>, 1) | (<ints>)[<n>] | jsonb_array_length(<jsonb>) | json_array_length(<json>)""",
    "num": """<num> <sum> <exact> | <exact> / <num> | <num> / <exact> | <num> % <exact> | <int> * 1.10 | - <num>
        | abs(<num>) | sign(<num>) | round(<num>) | round(<exact>, <n>) | trunc(<num>, <n>) | trunc(<num>)
        | floor(<num>)
        | ceil(<num>) | sqrt(<num>) | trim_scale(<num>) | <number>::numeric | <number>::numeric(8, 3) | <text>::numeric
        | <jsonb>::numeric | extract(<day_field> FROM <dated>) | extract(<clock_field> FROM <stamp>)
        | extract(<clock_field> FROM <interval>) | extract(month FROM <interval>)
        | extract(<clock_field> FROM <time>)""",
    "float": """<float> <sum> <number> | <number> / <float> | - <float> | abs(<float>) | round(<float>) | round(<int>)
        | floor(<float>) | ceiling(<float>) | trunc(<float>) | sign(<float>) | sqrt(<float>) | <number>::float8
        | <number>::real | <text>::float8 | date_part('<day_field>', <dated>) | date_part('<clock_field>', <dated>)
        | date_part('<clock_field>', <interval>) | date_part('<clock_field>', <time>)""",
    "text": """<text> || <text> | <text> || <number> | <dated> || '-' || <bool> | concat(<any>, <any>) | <any>::text
        | concat_ws(<word>, <any>, <any>, 'x') | <any>::varchar(3) | <text>::char(3) | lower(<text>) | upper(<text>)
        | upper(<text> COLLATE "C") | trim(<text>) | trim(LEADING <word> FROM <text>) | rtrim(<text>, <word>)
        | substr(<text>, <n>) | substring(<text> FROM <n> FOR <n>) | left(<text>, <n>) | right(<text>, <n>)
        | replace(<text>, <word>, <word>) | split_part(<text>, <word>, <n>) | lpad(<text>, <n>, <word>)
        | rpad(<text>, <n>) | repeat(<text>, <n>) | reverse(<text>) | md5(<text>) | substring(<text> FROM <pattern>)
        | regexp_replace(<text>, <pattern>, '[\\&\\1\\\\]', 'g') | regexp_replace(<text>, <pattern>, <word>, 'i')
        | to_char(<dated>, <layout>) | to_char(<int> + 0, <digits>)
        | to_char(least(greatest(<num>, -1e9), 1e9), <digits>)
        | <anyjson> ->> <step> | <anyjson> #>> <path> | jsonb_typeof(<jsonb>) | json_typeof(<json>) | (<texts>)[<n>]
        | array_to_string(<texts>, <word>) | array_to_string(<ints>, ',')""",
    "date": (
        "<date> + <n> | <n> + <date> | <date> - <small> | <stamp>::date | date(<stamp>) | <iso>::date"
        " | make_date(2023, <n>, 29)"
    ),
    "ts": """<ts> + <interval> | <interval> + <date> | <date> - <interval> | <ts> - interval '1 month'
        | <ts> + INTERVAL '90' MINUTE | date_trunc(<unit>, <ts>) | <tz> AT TIME ZONE <zone> | <dated>::timestamp
        | <iso>::timestamp | date_bin('15 minutes', <ts>, '2001-01-01 00:02')""",
    "tz": """<tz> + <interval> | <tz> - <interval> | date_trunc(<unit>, <tz>) | date_trunc(<unit>, <date>)
        | date_trunc(<unit>, <tz>, <zone>) | <ts> AT TIME ZONE <zone> | <dated>::timestamptz | <iso>::timestamptz
        | to_timestamp(<small> * 1000.25)""",
    "time": "<stamp>::time",
    "interval": """<stamp> - <stamp> | <interval> + <interval> | <interval> - <interval> | - <interval>
        | <interval> * <small> | <small> / 7.0 * <interval> | <interval> / <small> | <small> * interval '1 day'""",
    "json": "<json> -> <step> | <json> #> <path> | <jsonb>::json | <text>::json",
    "jsonb": "<jsonb> -> <step> | <jsonb> #> <path> | <json>::jsonb | <text>::jsonb",
    "ints": "ARRAY[<small>, <n>]::int[]",
    "texts": (
        "ARRAY[<text>, <word>]::text[] | string_to_array(<text>, ',') | regexp_match(<text>, <pattern>)"
        " | <ints>::text[]"
    ),
}
# For a value of any type T.
_GENERAL = [
    "coalesce(<T>, <T>)",
    "CASE WHEN <bool> THEN <T> WHEN <bool> THEN <T> END",
    "CASE <int> WHEN 1 THEN <T> ELSE <T> END",
]
_COMPARING = ["nullif(<T>, <T>)", "greatest(<T>, <T>, NULL)", "least(<T>, <T>)"]
TYPES = [*_TEMPLATES, "mood", "uuid", "bytea"]


def draw(chance, type_, depth=2):
    def filled(template, depth):
        return re.sub(r"<(\w+)>", lambda hole: part(hole[1], depth), template)

    def part(name, depth):
        if name in _CHOICES:
            return filled(chance.choice(_CHOICES[name].split("|")), depth)
        if depth <= 0 or name == "small" or chance.random() < 0.4:
            return chance.choice([column for column, type_ in COLUMNS.items() if type_ in _FAMILIES.get(name, [name])])
        return f"({whole(name, depth)})"

    def whole(name, depth):
        general = _GENERAL + (_COMPARING if name not in ("json", "jsonb", "text", "texts") else [])
        own = re.split(r"\s\|\s", _TEMPLATES[name]) if name in _TEMPLATES and chance.random() < 0.88 else general
        return filled(chance.choice(own).strip().replace("<T>", f"<{name}>"), depth - 1)

    return whole(type_, depth)


def drawn(seed, count):
    chance = random.Random(seed)
    weights = [1 + _TEMPLATES.get(type_, "").count(" | ") for type_ in TYPES]
    return list(
        dict.fromkeys(draw(chance, type_, chance.randint(1, 3)) for type_ in chance.choices(TYPES, weights, k=count))
    )


def make_samples(connection, seed, count):
    """The table `samples`, whose rows are numbered by `sample`, and the function that tries an expression on each."""
    chance = random.Random(seed)
    connection.execute(
        f"{MOOD}; CREATE TABLE samples (sample int PRIMARY KEY, {', '.join(map(' '.join, COLUMNS.items()))})"
    )
    for number in range(count):
        row = [number, *(chance.choice([None, *VALUES[type_]]) for type_ in COLUMNS.values())]
        connection.execute(sql.SQL("INSERT INTO samples VALUES ({})").format(sql.SQL(", ").join(map(sql.Literal, row))))
    connection.execute("""
        CREATE FUNCTION tried(expression text) RETURNS TABLE (number int, answer text, failure text) AS $$ BEGIN
            FOR number IN SELECT sample FROM samples ORDER BY 1 LOOP BEGIN
                answer := NULL; failure := NULL;
                EXECUTE format('SELECT CASE WHEN num_nulls(v) = 0 THEN concat(v) END '
                               'FROM (SELECT %s FROM samples WHERE sample = $1 OFFSET 0) AS t (v)', expression)
                    INTO answer USING number;
            EXCEPTION WHEN data_exception OR feature_not_supported THEN failure := SQLERRM;
            END; RETURN NEXT; END LOOP;
        END $$ LANGUAGE plpgsql SET search_path FROM CURRENT""")


def tried(connection, expression):
    """For each sample: its number, Postgres's answer as text, and its error."""
    return connection.execute("SELECT * FROM tried(%s)", [expression]).fetchall()
