"""Mends the faults of fakesnow 0.12.1 that would hide what a view holds, or what Snowflake refuses."""

from functools import cache

import duckdb
import pyarrow
from sqlglot import exp


@cache
def mend_fakesnow():
    from fakesnow import arrow, transforms
    from fakesnow.cursor import FakeSnowflakeCursor
    from snowflake.connector.errors import ProgrammingError

    to_struct, to_bigint = arrow.timestamp_to_sf_struct, transforms.integer_precision

    def keeping_nulls(column):
        """It sends a NULL timestamp as 1970."""
        struct = to_struct(column)
        mask = pyarrow.array(struct.field(0).is_null())
        return pyarrow.StructArray.from_arrays(struct.flatten(), fields=list(struct.type), mask=mask)

    def keeping_digits(expression):
        """It takes NUMBER(38, 0) for a 64-bit integer."""
        return expression if expression.key == "datatype" and expression.expressions else to_bigint(expression)

    arrow.timestamp_to_sf_struct, transforms.integer_precision = keeping_nulls, keeping_digits
    to_timestamp, to_double = transforms.to_timestamp, transforms.float_to_double

    def keeping_the_zone(expression):
        """It takes TO_TIMESTAMP_TZ of microseconds for a time without one."""
        if isinstance(expression, exp.Anonymous) and expression.name.upper() == "TO_TIMESTAMP_TZ":
            return exp.Anonymous(this="make_timestamptz", expressions=[exp.cast(expression.expressions[0], "BIGINT")])
        return to_timestamp(expression)

    def without_length(expression):
        """It refuses BINARY(n)."""
        if isinstance(expression, exp.DataType) and expression.is_type("binary"):
            expression.set("expressions", None)
        return to_double(expression)

    transforms.to_timestamp, transforms.float_to_double = keeping_the_zone, without_length
    # It adds up whole numbers as doubles, and forgets which characters to trim.
    transforms.numeric_agg_implicit_cast = transforms.trim_cast_varchar = lambda expression: expression
    transforms.merge, execute = _merge, FakeSnowflakeCursor.execute

    def refusing(*arguments, **options):
        """It answers a failed cast with a fault of the server, which the driver would try again."""
        try:
            return execute(*arguments, **options)
        except duckdb.Error as error:
            raise ProgrammingError(msg=str(error), errno=100038, sqlstate="22018") from error

    FakeSnowflakeCursor.execute = refusing


def _merge(statement):
    """Its own MERGE fails in a transaction, and lets two rows update one. DuckDB has the statement itself."""
    if not isinstance(statement, exp.Merge):
        return [statement]
    target, source, on = (statement.args[part].copy() for part in ("this", "using", "on"))
    twice = exp.select("error('Duplicate row detected during DML action')").from_(target).join(source, on=on)
    return [twice.group_by(f"{target.alias}.rowid").having("count(*) > 1"), statement, exp.select("1")]
