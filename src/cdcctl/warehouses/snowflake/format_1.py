"""Reads the record that the first release kept. Its raw tables hold every row, and nothing is merged yet."""

import time
from typing import Any

from cdcctl.folder.jobs import Output
from cdcctl.topics.markers import Marker
from cdcctl.warehouses.snowflake.generations import Generation

_UNBOUNDED = 2**62


def migrated(stored: Any) -> Any:
    if not isinstance(stored, dict) or "raws_made" not in stored:
        return stored
    landings = stored["topics"].values()
    return stored | {
        "topics": {landing["topic"]: _landing(landing) for landing in landings},
        "tables": [raw for landing in landings for raw in (landing["raw"], *landing["former_raws"])],
        "tables_made": stored["raws_made"],
        "dynamic_tables": [f"{landing['view']}_DYNAMIC" for landing in landings],
        "merged_at": time.time(),
    }


def _landing(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["output"]:
        result = Generation.of_output(stored["raw"], Output.model_validate(stored["output"]))
        result.ignored = [(first, last) for first, last in stored["ignored"]]
        result.landed = result.floor = result.visible = stored["delivery"]["position"]
        return stored | {"shown": result}
    newest = stored["copying"] or stored["shown"]
    generations = {name: _generation(stored[name], stored) for name in ("shown", "copying") if stored[name]}
    return stored | generations | {"table_schema": newest and newest["markers"][-1]["shape"]}


def _generation(stored: dict[str, Any], landing: dict[str, Any]) -> Generation:
    first, *later = map(Marker.model_validate, stored["markers"])
    generation = Generation.of_table(stored["raw"], first)
    for marker in later:
        generation.follow(marker)
    generation.columns = generation.present
    for column in generation.columns:
        column.has_misfit = column.number in stored["widened"]
    generation.is_measured = False
    generation.ignored = [(first, last) for first, last in stored["ignored"]]
    if stored["broken_at"] is not None:
        generation.ignored.append((stored["broken_at"], _UNBOUNDED))
    is_written = (generation.raw, generation.number) == (landing["raw"], landing["delivery"]["generation"])
    generation.landed = landing["delivery"]["serial"] if is_written else _UNBOUNDED
    generation.truncated_at = generation.landed
    if stored is landing["shown"]:
        generation.ended_at = generation.floor = generation.visible = generation.landed
    return generation
