"""How Postgres's types travel. Whatever Avro cannot hold exactly goes as Postgres's own text."""

from typing import Literal, cast, get_args

from cdcctl.value import Value

Kind = Literal[
    "bool", "int2", "int4", "int8", "float4", "float8", "decimal", "text", "bytea", "uuid", "json",
    "date", "time", "timetz", "timestamp", "timestamptz", "interval",
]  # fmt: skip
Wire = Literal["boolean", "int", "long", "float", "double", "bytes", "string"]

MAX_DECIMAL_DIGITS = 38
# Of text and varchar.
TEXT_OIDS = {25, 1043}
_NUMBERS = ("int2", "int4", "int8", "float4", "float8", "decimal")
_SAME_AS: dict[str, Kind] = {"jsonb": "json", "oid": "int8"}
_WIRES: dict[Kind, Wire] = {
    "bool": "boolean",
    "int2": "int",
    "int4": "int",
    "int8": "long",
    "float4": "float",
    "float8": "double",
    "bytea": "bytes",
}


class ColumnType(Value):
    kind: Kind
    precision: int = 0
    scale: int = 0
    array: bool = False
    # Text that Postgres compares otherwise: a number with no fixed scale, or char(n), whose padding does not count.
    compared_as: Literal["numeric", "bpchar"] | None = None

    @property
    def wire(self) -> Wire:
        return "string" if self.array else _WIRES.get(self.kind, "string")

    @property
    def is_number(self) -> bool:
        return not self.array and (self.kind in _NUMBERS or self.compared_as == "numeric")

    @property
    def element(self) -> "ColumnType":
        return self.but(array=False)


class BaseType(Value):
    """What a column's type comes down to without its domains: one of Postgres's own, an enum, or an extension's."""

    # With its modifier, and without the brackets of an array.
    sql: str
    array: bool
    schema_name: str
    name: str
    extension: str | None = None
    # An enum's, in their order.
    labels: list[str] | None = None


TEXT = ColumnType(kind="text")


def column_type(builtin: str | None, modifier: int, array: bool) -> ColumnType:
    """The type for a base type's name and modifier; `builtin` is None outside pg_catalog."""
    if builtin == "numeric" and modifier >= 0:
        precision, scale = divmod(modifier - 4, 1 << 16)
        # A negative scale shows here as a large one.
        if scale <= precision <= MAX_DECIMAL_DIGITS:
            return ColumnType(kind="decimal", precision=precision, scale=scale, array=array)
    # Not in arrays, whose text keeps each element's scale and padding.
    if builtin in ("numeric", "bpchar") and not array:
        return ColumnType(kind="text", compared_as=cast(Literal["numeric", "bpchar"], builtin))
    kind = builtin if builtin in get_args(Kind) else _SAME_AS.get(builtin or "", "text")
    return ColumnType(kind=cast(Kind, kind), array=array)
