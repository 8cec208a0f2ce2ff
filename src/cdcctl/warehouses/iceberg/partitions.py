"""Which column a table is partitioned by, and each row's partition."""

from collections.abc import Sequence

from cdcctl.settings.types import partition_parts
from cdcctl.tables.patterns import matches, quote
from cdcctl.tables.schema import TableRoute
from cdcctl.warehouses.iceberg.records import Field

# A transform, as Iceberg calls it, and its field.
Partition = tuple[str, Field]
_DATED = ("date", "timestamp", "timestamptz")
_KINDS = {"identity": ("bool", "int2", "int4", "int8", "text", "date"), "hour": _DATED[1:]}
_MICROS = {"day": 86_400_000_000, "hour": 3_600_000_000}


def chosen(setting: Sequence[str], route: TableRoute, fields: Sequence[Field]) -> Partition | None:
    """The first in the setting that names one of the fields, and suits its type."""
    for transform, pattern in map(partition_parts, setting):
        for field in fields:
            is_suited = field.type.kind in _KINDS.get(transform, _DATED) and not field.type.array
            if is_suited and matches(pattern, route.schema_name, route.name, field.name):
                return transform, field
    return None


def value_sql(partition: Partition | None) -> str:
    """Iceberg counts years, months, days and hours from 1970, in UTC."""
    if partition is None:
        return "0"
    transform, field = partition
    value = quote(field.name)
    if transform == "identity" and field.type.kind != "date":
        return value
    if transform in ("year", "month"):
        years = f"(year({value}) - 1970)"
        return years if transform == "year" else f"{years} * 12 + month({value}) - 1"
    micros, unit = f"epoch_us({value})", _MICROS.get(transform, _MICROS["day"])
    return f"{micros} // {unit} - ({micros} % {unit} < 0)::INT"
