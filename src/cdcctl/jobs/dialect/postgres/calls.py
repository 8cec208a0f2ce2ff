"""Types a call of a function or an operator, and finds it on the list."""

import itertools
from collections.abc import Sequence

from cdcctl.jobs.dialect.postgres import casts, collations, functions, overloads
from cdcctl.jobs.dialect.postgres.catalog import Catalog, Routine
from cdcctl.jobs.dialect.postgres.expression import Expr
from cdcctl.jobs.dialect.postgres.functions import Call
from cdcctl.jobs.dialect.postgres.refusal import AFTERWARDS, Refusal, unrepeatable, unsupported
from cdcctl.tables.patterns import quote

_CHANGING = ("now", "clock_timestamp", "statement_timestamp", "transaction_timestamp", "random", "gen_random_uuid")
_MULTIPLY = "Write it as a product, or apply it when you query the result."
_FIXES = {
    "power": _MULTIPLY,
    "pow": _MULTIPLY,
    "^": _MULTIPLY,
    "age": "Subtract the timestamps.",
    "to_char": "Cast the value to numeric or to timestamp.",
}


def not_listed(name: str, args: Sequence[Expr]) -> Refusal:
    types = [arg.type.shown for arg in args]
    construct = f"{name}({', '.join(types)})" if name[0].isalpha() else f"the operator {name} on {' and '.join(types)}"
    return unsupported(construct, _FIXES.get(name, AFTERWARDS))


def resolve(catalog: Catalog, names: Sequence[str], args: Sequence[Expr], *, operator: bool) -> tuple[Routine, Call]:
    if names[-1] in _CHANGING:
        raise unrepeatable(f"{names[-1]}()")
    given = [arg.type for arg in args]
    routine = overloads.choose(catalog, catalog.routines(names, len(args), operator=operator), given, operator=operator)
    if routine is None or routine.schema != "pg_catalog":
        raise not_listed(f"{routine.schema}.{names[-1]}" if routine else names[-1], args)
    parameters, result = overloads.actual_types(catalog, routine, given)
    cast = [casts.cast(catalog, arg, parameter) for arg, parameter in zip(args, parameters, strict=True)]
    return routine, Call(catalog, names[-1], cast, result)


def build(routine: Routine, call: Call) -> Expr:
    catalog, args = call.catalog, call.args
    if call.name in functions.COMPARISONS:
        return functions.compare(catalog, call.name, *args)
    families = [functions.family(catalog.facts(oid).builtin or "other") for oid in routine.parameters]
    # A variadic parameter is listed once.
    listed = [name for key, run in itertools.groupby(families) for name in ([key] if key == "any" else run)]
    if known := functions.KNOWN.get(" ".join([call.name, *listed])):
        collations.require_deterministic(catalog, args)
        return known(call)
    if routine.is_immutable and all(arg.op == "constant" and not arg.collation for arg in args):
        arguments = ", ".join(catalog.spelt(arg.detail, arg.type) for arg in args)
        return casts.constant_of(catalog, f"{quote('pg_catalog', call.name)}({arguments})", call.result)
    raise not_listed(call.name, args)


def operation(catalog: Catalog, names: Sequence[str], *args: Expr) -> Expr:
    return build(*resolve(catalog, names, args, operator=True))
