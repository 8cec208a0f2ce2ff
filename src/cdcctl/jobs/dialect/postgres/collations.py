"""What depends on a text's collation. The source is asked, so no table of characters is kept here."""

from collections.abc import Sequence
from typing import Any

from cdcctl import assets
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import TEXT, Expr, SqlType, call, collation_of, key_of, texts
from cdcctl.jobs.dialect.postgres.refusal import Refusal, unsupported
from cdcctl.tables.patterns import literal

_AS_C = 'Write COLLATE "C" after the text, to go by its code points.'
# No letter, digit or space lies beyond the first four planes.
LAST_PROBED = 0x3FFFF
CHARACTERS = (
    f"(SELECT n FROM generate_series(1, {LAST_PROBED}) n WHERE n NOT BETWEEN 55296 AND 57343 OFFSET 0) characters"
)
# In Turkish, Lithuanian and Greek, the case of these depends on their neighbours.
_IN_CONTEXT = ("I\u0307", "I\u0300", "i\u0307", "\u03ac\u03b9")


def name_of(values: Sequence[Expr]) -> str:
    collation = collation_of(values)
    return collation.name if collation else '"default"'


def _facts(catalog: Catalog, values: Sequence[Expr]) -> Any:
    return catalog.rows(assets.text("sql/source/job_collation.sql"), name_of(values))[0]


def require_deterministic(catalog: Catalog, values: Sequence[Expr]) -> None:
    if collation_of(values) and not _facts(catalog, values).deterministic:
        raise unsupported(f"the nondeterministic collation {name_of(values)}", _AS_C)


def require_utf8(catalog: Catalog, construct: str) -> None:
    if catalog.encoding != "UTF8":
        raise unsupported(f"{construct} in a database whose encoding is {catalog.encoding}")


def _base(type_: SqlType) -> SqlType:
    return type_.element or type_


def require_equality(catalog: Catalog, values: Sequence[Expr]) -> None:
    if _base(values[0].type).name in ("other", "json"):
        raise Refusal(f"a job cannot compare values of type {values[0].type.shown}", "Cast them to text.")
    require_deterministic(catalog, values)


def require_order(catalog: Catalog, values: Sequence[Expr]) -> None:
    require_equality(catalog, values)
    if _base(values[0].type).name == "jsonb":
        raise Refusal("a job cannot order values of type jsonb", "Order by a field, taken with ->> and cast.")
    if values[0].type.is_collatable:
        require_utf8(catalog, "the order of text")
        if not (facts := _facts(catalog, values)).by_code_point:
            raise Refusal(f"a job cannot order text by the collation {facts.locale}", _AS_C)


def equality_key(catalog: Catalog, value: Expr) -> Expr:
    require_equality(catalog, [value])
    return key_of(value)


def sort_key(catalog: Catalog, value: Expr, *, descending: bool = False, nulls_first: bool | None = None) -> Expr:
    require_order(catalog, [value])
    return Expr("sort_key", TEXT, (value,), (descending, descending if nulls_first is None else nulls_first))


def change_case(catalog: Catalog, function: str, text: Expr, collation: str) -> Expr:
    """`function` is lower or upper."""
    require_utf8(catalog, function)

    def changed(sql: str) -> str:
        return f"{function}({sql} COLLATE {collation})"

    differs = f'{changed("chr(n)")} COLLATE "C" <> chr(n)'
    changes = dict(catalog.rows(f"SELECT chr(n) AS one, {changed('chr(n)')} FROM {CHARACTERS} WHERE {differs}"))
    for probe in _IN_CONTEXT:
        if catalog.evaluate(changed(literal(probe))) != "".join(changes.get(one, one) for one in probe):
            raise unsupported(
                f"{function} under the rules of this collation's language", "Give the text another COLLATE."
            )
    if catalog.evaluate(changed(literal("A\u03a3"))) == "a\u03c2":
        changes[""] = "\u03c2"
    return call("Texts.changeCase", TEXT, text, texts(part for pair in changes.items() for part in pair))
