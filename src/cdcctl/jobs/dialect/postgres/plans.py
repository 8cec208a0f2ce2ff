"""Writes a graph of relations as the steps that Flink's `QueryOperator` runs, each with only the needed columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

from cdcctl.jobs.dialect.postgres.expression import TRUE, Expr, SqlType, constant, join_keys
from cdcctl.jobs.dialect.postgres.refusal import Refusal, unsupported
from cdcctl.jobs.dialect.postgres.relations import Filter, Group, Join, OneRow, Relation, Scan, Top, Union, Unnest
from cdcctl.jobs.dialect.postgres.scalars import ONLY_TOP_N

Step = dict[str, Any]
MOST_RANKED = 100_000
_CAN_FAIL = {"call", "cast", "fail", "any", "all"}
_ORDERING = {"sort_key", "greatest", "least"}


@dataclass(frozen=True)
class _Projection:
    """What a relation takes of one of its inputs."""

    source: Relation
    select: Sequence[Expr]
    keys: Sequence[Expr] = ()
    # Its expressions by their names in the step: a condition, or an array to unnest.
    more: dict[str, Expr] = field(default_factory=dict)

    @property
    def exprs(self) -> list[Expr]:
        return [*self.select, *self.keys, *self.more.values()]


def _identity(relation: Relation, exprs: Sequence[Expr]) -> dict[Expr, str]:
    """Without a key, a row is named by the values that it fails for."""
    if not any(part.op in _CAN_FAIL for expr in exprs for part in expr.walk()):
        return {}
    if relation.identity or not isinstance(
        scan := relation.inputs[0] if isinstance(relation, Filter) else relation, Scan
    ):
        return relation.identity
    used = _columns(exprs)
    return {
        expr: f"{scan.table_schema.name}.{column.name}" for expr, column in scan.read.items() if expr.detail in used
    }


def _columns(exprs: Iterable[Expr]) -> set[int]:
    return {column for expr in exprs for column in expr.columns}


def _type(type_: SqlType, *, ordered: bool) -> Step:
    element = {"element": _type(type_.element, ordered=ordered)} if type_.element else {}
    # Only where they matter, so that a new label rebuilds no other job.
    return {"name": type_.name, **element, **({"labels": type_.labels} if ordered and type_.labels else {})}


def _expression(expr: Expr, layout: Sequence[int | None], *, ordered: bool = False) -> Step:
    orders = expr.op in _ORDERING or (expr.op == "compare" and expr.detail != "=")
    written: Step = {
        "op": "column" if expr.op == "parameter" else expr.op,
        "type": _type(expr.type, ordered=ordered or orders),
    }
    if expr.op in ("elements", "row_number", "aggregate", "lookup"):
        raise unsupported(
            "a function that gives rows, a window or a subquery in this place", "Move it to a subquery in FROM."
        )
    if expr.args:
        written["args"] = [_expression(arg, layout, ordered=orders) for arg in expr.args]
    if isinstance(expr.detail, Expr):
        return written | {"detail": _expression(expr.detail, [])}
    return written | {"detail": layout.index(expr.detail) if expr.op == "column" else expr.detail}


class _Planner:
    def __init__(self, result: _Projection) -> None:
        self.steps: list[Step] = []
        self._needed: dict[Relation, set[int]] = defaultdict(set)
        self._projections: dict[Relation, list[_Projection]] = {}
        # By relation: its step, and the columns of that step's rows.
        self._written: dict[Relation, tuple[int, list[int | None]]] = {}
        self._tables: dict[int, tuple[int, list[int]]] = {}
        self._exprs: dict[int, Expr] = {}
        relations = self._inputs_first(result.source)
        self._need(result)
        for relation in reversed(relations):
            self._projections[relation] = self._take(relation)
            for projection in self._projections[relation]:
                self._need(projection)
        self._read([relation for relation in relations if isinstance(relation, Scan)])
        for relation in relations:
            self._written[relation] = self._write(relation)

    def _inputs_first(self, last: Relation) -> list[Relation]:
        graph: dict[Relation, list[Relation]] = {}
        waiting = [last]
        while waiting:
            relation = waiting.pop()
            waiting += [] if relation in graph else relation.inputs
            graph[relation] = relation.inputs
        return list(TopologicalSorter(graph).static_order())

    def _need(self, projection: _Projection) -> None:
        self._note(projection.source, [*projection.exprs, *_identity(projection.source, projection.exprs)])

    def _note(self, relation: Relation, exprs: Sequence[Expr]) -> None:
        self._needed[relation] |= _columns(exprs)
        self._exprs |= {part.detail: part for expr in exprs for part in expr.walk() if part.op == "column"}

    def _passed(self, relation: Relation, source: Relation) -> list[Expr]:
        return [self._exprs[column] for column in sorted(self._needed[relation] & source.columns)]

    def _take(self, relation: Relation) -> list[_Projection]:
        inputs, needed = relation.inputs, self._needed[relation]
        match relation:
            case Filter():
                return [_Projection(inputs[0], self._passed(relation, inputs[0]), more={"where": relation.condition})]
            case Unnest():
                return [_Projection(inputs[0], self._passed(relation, inputs[0]), more={"unnest": relation.array})]
            case Top():
                return [
                    _Projection(inputs[0], [relation.order, *self._passed(relation, inputs[0])], relation.partition)
                ]
            case Union():
                kept = [values for column, values in relation.values.items() if column.detail in needed]
                return [_Projection(each, [values[at] for values in kept]) for at, each in enumerate(inputs)]
            case Group():
                items = [value.args[0] for column, value in relation.aggregates.items() if column.detail in needed]
                by = list(relation.by.values())
                return [
                    _Projection(each, [constant(None)] * len(items) if at else items, by)
                    for at, each in enumerate(inputs)
                ]
            case Join():
                conditions = list(filter(None, [relation.condition]))
                self._note(relation, [*conditions, *_identity(relation, conditions)])
                return [
                    _Projection(
                        each, [TRUE, *self._passed(relation, each)], [join_keys(*pair)[at] for pair in relation.equal]
                    )
                    for at, each in enumerate(inputs)
                ]
        return []

    def _read(self, scans: Sequence[Scan]) -> None:
        """Each table once, since a job has one position in its topic."""
        if not scans:
            raise Refusal("the query reads no captured table", "`cdcctl table list` names them.")
        for table, schema in sorted({scan.table_schema.id: scan.table_schema for scan in scans}.items()):
            same = [scan for scan in scans if scan.table_schema.id == table]
            used = {c.number for scan in same for expr, c in scan.read.items() if expr.detail in self._needed[scan]}
            numbers = sorted(used) or (schema.key or [schema.copied[0].number])[:1]
            self._tables[table] = self.add({"op": "table", "table": table, "columns": numbers}), numbers

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _labelled(self, relation: Relation, exprs: Sequence[Expr], layout: Sequence[int | None]) -> list[object]:
        return [(label, layout.index(column.detail)) for column, label in _identity(relation, exprs).items()]

    def project(self, projection: _Projection, side: int = 0, **options: object) -> int:
        source, layout = self._written[projection.source]
        step: Step = {"op": "project", "inputs": [source], "side": side, **options}
        step |= {name: [_expression(expr, layout) for expr in getattr(projection, name)] for name in ("select", "keys")}
        step |= {name: _expression(expr, layout) for name, expr in projection.more.items()}
        return self.add(step | {"identity": self._labelled(projection.source, projection.exprs, layout)})

    def _write(self, relation: Relation) -> tuple[int, list[int | None]]:
        projections, needed = self._projections[relation], self._needed[relation]
        options = {"outer": relation.outer} if isinstance(relation, Unnest) else {}
        inputs = [self.project(each, at * isinstance(relation, Join), **options) for at, each in enumerate(projections)]
        passed: list[list[int | None]] = [
            [expr.detail for expr in self._passed(relation, each)] for each in relation.inputs
        ]
        match relation:
            case Scan():
                step, numbers = self._tables[relation.table_schema.id]
                by_number = {column.number: expr.detail for expr, column in relation.read.items()}
                return step, [by_number[number] for number in numbers]
            case OneRow():
                return self.add({"op": "one_row"}), []
            case Unnest():
                return inputs[0], [*passed[0], relation.element.detail, relation.number.detail]
            case Top():
                top = {
                    "op": "top",
                    "inputs": inputs,
                    "limit": _limit(relation),
                    "numbered": relation.number.detail in needed,
                }
                return self.add(top), [None, *passed[0], relation.number.detail]
            case Union():
                kept = [column.detail for column in relation.values if column.detail in needed]
                return self.add({"op": "union", "inputs": inputs}), kept
            case Group():
                aggregates = {
                    c.detail: vars(value.detail) for c, value in relation.aggregates.items() if c.detail in needed
                }
                group = {"op": "group", "inputs": inputs, "aggregates": list(aggregates.values())}
                return self.add(group), [*(column.detail for column in relation.by), *aggregates]
            case Join():
                sides = [[present.detail, *columns] for present, columns in zip(relation.present, passed, strict=True)]
                join: Step = {"op": "join", "inputs": inputs, "kept": relation.kept, "widths": list(map(len, sides))}
                layout = [*sides[0], *sides[1]]
                if condition := relation.condition:
                    join |= {
                        "condition": _expression(condition, layout),
                        "identity": self._labelled(relation, [condition], layout),
                    }
                return self.add(join), layout
        return inputs[0], passed[0]


def _limit(top: Top) -> int:
    if top.limit is not None and top.limit <= MOST_RANKED:
        return top.limit
    if top.limit is None:
        refusal = Refusal("a job cannot keep this window function current", ONLY_TOP_N)
    else:
        refusal = Refusal(
            f"a job keeps at most the first {MOST_RANKED:,} rows of an order", "Filter by a value instead."
        )
    refusal.location = top.location
    raise refusal


def steps(
    relation: Relation, key: Sequence[tuple[str, str, Expr]], value: Sequence[tuple[str, str, Expr]]
) -> list[Step]:
    """Each field of the result's key and value has a name, the name of its type, and an expression."""
    result = _Projection(relation, [expr for *_, expr in value], [expr for *_, expr in key])
    planner = _Planner(result)
    fields = {name: [each[:2] for each in listed] for name, listed in (("key", key), ("value", value))}
    planner.add({"op": "result", "inputs": [planner.project(result)], **fields})
    return planner.steps


def _title(step: Step, plan: Sequence[Step], tables: Mapping[int, str]) -> str | None:
    match step["op"]:
        case "table":
            return f"Read {tables[step['table']]}"
        case "project":
            return "Filter" if "where" in step else "Unnest" if "unnest" in step else None
        case "join":
            kind = ("inner", "right", "left", "full")[2 * step["kept"][0] + step["kept"][1]]
            return f"Join ({kind}{'' if plan[step['inputs'][0]]['keys'] else ', without a key'})"
        case "top":
            return f"First {step['limit']}"
    return str(step["op"]).replace("_", " ").capitalize()


def outline(plan: Sequence[Step], tables: Mapping[int, str], at: int = -1, depth: int = 0) -> str:
    """For people: each step above its inputs."""
    title = _title(plan[at], plan, tables)
    below = "".join(outline(plan, tables, each, depth + bool(title)) for each in plan[at].get("inputs", ()))
    return (f"{'  ' * depth}{title}\n" if title else "") + below
