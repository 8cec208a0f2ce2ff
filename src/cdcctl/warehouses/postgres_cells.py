"""How Postgres spells values for `verify`, as the source and as a warehouse. Each other warehouse matches these."""

from collections.abc import Callable, Collection, Sequence

from cdcctl.tables.patterns import literal
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.digests import ITEM_SEPARATOR, NULL_ITEM, Cell, Digest, Key

_NUMBER = "('x' || {})::bit(60)::bigint"
_MD5 = "md5(convert_to({}, 'UTF8'))"
# A subquery with a volatile column is not merged into its query. OFFSET 0 would also rule out parallel workers.
_FENCE = "clock_timestamp()"
# Types whose cast to text is their output, and cheaper than asking for the output by name.
_CAST_IS_OUTPUT = {"int2", "int4", "int8", "decimal", "date", "time", "timestamp", "timestamptz", "uuid", "json"}


def _text(value: str, type_: ColumnType) -> str:
    # The owner of any other type, or of an array of a domain, may have given it a cast that runs their code.
    if type_.kind in _CAST_IS_OUTPUT and not type_.array:
        return f"{value}::text"
    return f"CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"


def _bits(value: str, kind: str) -> str:
    return f"CASE WHEN {value} = 'NaN' THEN 'NaN' ELSE encode({kind}send({value}), 'hex') END"


def _bits_in_decimal(value: str, kind: str) -> str:
    bits = (
        f"('x' || encode({kind}send(abs({value})), 'hex'))::{'bit(32)::int' if kind == 'float4' else 'bit(64)::bigint'}"
    )
    special = f"{value} IN ('NaN', 'Infinity', '-Infinity')"
    return f"CASE WHEN {special} THEN {value}::text WHEN {value} < 0 THEN '-' || {bits} ELSE {bits}::text END"


def cell(value: str, type_: ColumnType, *, hex_floats: bool = True) -> Cell:
    """Without `hex_floats`, for a warehouse that can only compute a float's bits, and keeps arrays as text."""
    text = _text(value, type_)
    if type_.kind not in ("float4", "float8") or (type_.array and not hex_floats):
        return Cell(f'({text}) COLLATE "C"', text, (value, type_))
    # Engines differ on a float's shortest digits, so floats are spelt by their bits.
    if not type_.array:
        return Cell((_bits if hex_floats else _bits_in_decimal)(value, type_.kind), text)
    items = f"ARRAY(SELECT coalesce({_bits('item', type_.kind)}, 'NULL') FROM unnest({value}) AS item)"
    return Cell(f"regexp_replace({text}, '[^{{}},]', '', 'g') || array_to_string({items}, ',')", text)


def cell_by_value(value: str, type_: ColumnType) -> Cell:
    """Postgres itself takes an array apart, so a warehouse that split it wrongly cannot spell it alike."""
    if type_.array:
        items = f"coalesce(array_dims({value}), '') || array_to_string({value}, {ITEM_SEPARATOR}, {NULL_ITEM})"
        return Cell(f'({items}) COLLATE "C"', _text(value, type_))
    text = f"trim_scale({value})::text" if type_.compared_as == "numeric" else f"{value}::text"
    return Cell(f'({text}) COLLATE "C"', text)


def digest(relation: str, cells: dict[str, Cell], key: list[str]) -> Digest:
    return Digest(relation, cells, key, _NUMBER, _MD5, fence=_FENCE)


def locator(relation: str, columns: Sequence[str]) -> Callable[[Collection[Key]], str]:
    """A first row of NULLs gives the texts their columns' base types: a cast may run anyone's code."""
    types = ", ".join(f"(SELECT {column} FROM {relation} WHERE false)" for column in columns)

    def locate(keys: Collection[Key]) -> str:
        rows = "".join(f", ({', '.join('NULL' if text is None else literal(text) for text in key)})" for key in keys)
        return f"({', '.join(columns)}) IN (VALUES ({types}){rows})"

    return locate
