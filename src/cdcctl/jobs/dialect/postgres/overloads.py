"""Which function or operator a call means, and which type several values share, by the rules of Postgres's manual."""

from collections.abc import Callable, Sequence

from cdcctl.jobs.dialect.postgres.catalog import Catalog, Routine
from cdcctl.jobs.dialect.postgres.expression import TEXT, UNKNOWN, Expr, SqlType

_STRING_CATEGORY = "S"
# By pseudo-type: whether it stands for a given type.
_POLYMORPHIC: dict[str, Callable[[SqlType], bool]] = {
    "any": lambda _: True,
    **dict.fromkeys(("anyelement", "anycompatible"), lambda _: True),
    **dict.fromkeys(("anyarray", "anycompatiblearray"), lambda given: given.element is not None),
    **dict.fromkeys(("anynonarray", "anycompatiblenonarray"), lambda given: given.element is None),
    "anyenum": lambda given: given.name == "enum",
}


def _takes(catalog: Catalog, parameter: int, given: SqlType) -> bool:
    stands_for = _POLYMORPHIC.get(catalog.facts(parameter).builtin)
    return given == UNKNOWN or (stands_for(given) if stands_for else catalog.is_implicit(given.oid, parameter))


def _best(routines: list[Routine], score: Callable[[Routine], int]) -> list[Routine]:
    highest = max(map(score, routines), default=0)
    return [routine for routine in routines if score(routine) == highest]


def choose(catalog: Catalog, routines: list[Routine], given: Sequence[SqlType], *, operator: bool) -> Routine | None:
    known = {at: type_ for at, type_ in enumerate(given) if type_ != UNKNOWN}
    # An operator's literal is first taken to be of the other operand's type.
    assumed = [*known.values()] * 2 if operator and len(given) == 2 and len(known) == 1 else given
    exact = [routine for routine in routines if routine.parameters == tuple(type_.oid for type_ in assumed)]

    def taking(types: Sequence[SqlType], among: list[Routine]) -> list[Routine]:
        return [r for r in among if all(_takes(catalog, *pair) for pair in zip(r.parameters, types, strict=True))]

    def suits(parameter: int, type_: SqlType) -> bool:
        facts = catalog.facts(parameter)
        return parameter == type_.oid or (facts.preferred and facts.category == catalog.facts(type_.oid).category)

    left = exact or taking(given, routines)
    left = _best(left, lambda routine: sum(routine.parameters[at] == type_.oid for at, type_ in known.items()))
    left = _best(left, lambda routine: sum(suits(routine.parameters[at], type_) for at, type_ in known.items()))
    left = _by_categories(catalog, left, [at for at in range(len(given)) if at not in known]) or left
    if len(left) > 1 and len({type_.oid for type_ in known.values()}) == 1:
        left = taking([next(iter(known.values()))] * len(given), left)
    return left[0] if len(left) == 1 else None


def _by_categories(catalog: Catalog, routines: list[Routine], literals: list[int]) -> list[Routine]:
    """A literal goes to a string if it can, and to a category's preferred type."""
    kept = routines
    for at in literals:
        facts = {routine: catalog.facts(routine.parameters[at]) for routine in routines}
        categories = {each.category for each in facts.values()}
        if len(categories) > 1 and _STRING_CATEGORY not in categories:
            return []
        fitting = [r for r in routines if len(categories) == 1 or facts[r].category == _STRING_CATEGORY]
        fitting = [routine for routine in fitting if facts[routine].preferred] or fitting
        kept = [routine for routine in kept if routine in fitting]
    return kept


def actual_types(catalog: Catalog, routine: Routine, given: Sequence[SqlType]) -> tuple[list[SqlType], SqlType]:
    """Of its parameters and its result, with pseudo-types filled in."""
    names = [catalog.facts(oid).builtin for oid in routine.parameters]
    deciding = [t for name, t in zip(names, given, strict=True) if name in _POLYMORPHIC and t != UNKNOWN]
    element = (deciding[0].element or deciding[0]) if deciding else TEXT

    def actual(oid: int, argument: SqlType) -> SqlType:
        name = catalog.facts(oid).builtin
        if name not in _POLYMORPHIC:
            return catalog.type(oid)
        if argument != UNKNOWN or name == "any":
            return TEXT if argument == UNKNOWN else argument
        return catalog.array_of(element) if name in ("anyarray", "anycompatiblearray") else element

    return list(map(actual, routine.parameters, given)), actual(routine.result, UNKNOWN)


def common_type(catalog: Catalog, values: Sequence[Expr]) -> SqlType:
    """For CASE, UNION and the like. Postgres has checked that there is one."""
    known = [value.type for value in values if value.type != UNKNOWN] or [TEXT]
    chosen = known[0]
    for other in known:
        is_wider = catalog.is_implicit(chosen.oid, other.oid) and not catalog.is_implicit(other.oid, chosen.oid)
        chosen = other if is_wider and not catalog.facts(chosen.oid).preferred else chosen
    return chosen
