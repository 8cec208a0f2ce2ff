"""A `numeric` whose digits DuckDB cannot know in advance: a DECIMAL whose scale follows the values.

Like Postgres's own comparisons, it takes 1.50 for 1.5.
"""

import polars as pl

from cdcctl.tables.types import MAX_DECIMAL_DIGITS, ColumnType

# Trailing zeros count up to here, so that 9.50 shows as it was written. More would take room from large values.
_PADDED_SCALE = 8
_TRAILING_ZEROS = r"(\.\d*[1-9])0+$|\.0+$"


def decimal(scale: int) -> ColumnType:
    return ColumnType(kind="decimal", precision=MAX_DECIMAL_DIGITS, scale=scale)


def trimmed(text: str) -> str:
    return rf"regexp_replace({text}, '{_TRAILING_ZEROS}', '\1')"


def trim(texts: pl.Expr) -> pl.Expr:
    return texts.str.replace(_TRAILING_ZEROS, "${1}")


def all_fit(texts: pl.Series, scale: int) -> bool:
    whole = f"[0-9]{{1,{MAX_DECIMAL_DIGITS - scale}}}" if scale < MAX_DECIMAL_DIGITS else "0"
    fraction = rf"(\.[0-9]{{1,{scale}}}{'0*' if scale >= _PADDED_SCALE else ''})?" if scale else ""
    return texts.str.contains(f"^-?{whole}{fraction}$").all()


def best_scale(texts: str) -> str:
    """A query for the scale that holds all the values in the column `text` of a relation, or NULL if none does."""
    return f"""
        SELECT CASE WHEN finite AND whole + needed <= {MAX_DECIMAL_DIGITS}
            THEN least(greatest(needed, least(written, {_PADDED_SCALE})), {MAX_DECIMAL_DIGITS} - whole) END
        FROM (
            SELECT coalesce(bool_and(regexp_matches(text, '[0-9]')), true) AS finite,
                coalesce(max(length(ltrim(split_part(text, '.', 1), '-0'))), 0) AS whole,
                coalesce(max(length(rtrim(split_part(text, '.', 2), '0'))), 0) AS needed,
                coalesce(max(length(split_part(text, '.', 2))), 0) AS written
            FROM ({texts}))"""
