"""Groups a relation, and rewrites expressions to read the groups."""

from collections.abc import Mapping, Sequence

from cdcctl.jobs.dialect.postgres import aggregates, collations, subqueries
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import Expr, column_like
from cdcctl.jobs.dialect.postgres.refusal import Refusal
from cdcctl.jobs.dialect.postgres.relations import Group, Relation


def group(
    catalog: Catalog,
    relation: Relation,
    by: Sequence[Expr],
    exprs: Sequence[Expr],
    labels: Mapping[Expr, str],
    empty_groups: Relation | None = None,
) -> tuple[Group, list[Expr]]:
    keys, kept, columns = {}, {}, {}
    for value in dict.fromkeys(value for value in by if value.op != "constant"):
        key, columns[value] = collations.equality_key(catalog, value), column_like(value)
        if key is value:
            keys[columns[value]] = value
        else:
            keys[column_like(key)], kept[columns[value]] = key, aggregates.any_value(value)
    grouped = dict(columns)

    def is_dependent(value: Expr) -> bool:
        return value in relation.depends_on and relation.depends_on[value] <= grouped.keys()

    def rewrite(part: Expr) -> Expr | None:
        if part not in columns and (part.op == "aggregate" or is_dependent(part)):
            columns[part] = column_like(part)
            (kept if part.op == "aggregate" else keys)[columns[part]] = part
        if part not in columns and part.op == "column":
            raise Refusal("a job cannot match this with its GROUP BY", "Group by its position or its alias.")
        return columns.get(part)

    exprs = [expr.rewritten(rewrite) for expr in exprs]
    source, values = subqueries.attach(relation, [*keys.values(), *kept.values()])
    resolved = dict(zip([*keys, *kept], values, strict=True))
    result = Group(
        [source, *filter(None, [empty_groups])], {c: resolved[c] for c in keys}, {c: resolved[c] for c in kept}
    )
    needed = [value for value in grouped if not is_dependent(value) or value in relation.depends_on[value]]
    result.keys = [frozenset(grouped[value] for value in needed)]
    result.keys += [frozenset(map(grouped.__getitem__, key)) for key in relation.keys if key <= grouped.keys()]
    names = relation.identity | dict(labels)
    result.identity = {grouped[value]: names[value] for value in needed if value in names}
    return result, exprs
