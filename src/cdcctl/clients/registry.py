"""A schema registry, through Confluent's API."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx

from cdcctl.clients.http import HttpService, Refused


@dataclass(frozen=True)
class SchemaVersion:
    subject: str
    version: int
    id: int
    schema: Any


class Registry(HttpService):
    def register(self, subject: str, *schemas: dict[str, Any]) -> list[int]:
        """Returns their ids. A change in the source is a fact, so the subject is told to refuse none."""
        name = quote(subject, safe="")
        self.request("PUT", f"/config/{name}", json={"compatibility": "NONE"})
        path = f"/subjects/{name}/versions"
        return [int(self.request("POST", path, json={"schema": json.dumps(schema)}).json()["id"]) for schema in schemas]

    def subjects(self, *, deleted: bool = False) -> list[str]:
        """Those within the scope."""
        listed = self.get("/subjects", params={"limit": 1_000_000, "deleted": deleted})
        return sorted(subject for subject in listed if subject.startswith(self.scope))

    def delete(self, subject: str) -> None:
        """For good, which the registry allows only after a soft delete."""
        name = quote(subject, safe="")
        with suppress(Refused):  # It may have no config of its own, and not every registry can delete one.
            self.request("DELETE", f"/config/{name}")
        for permanent in (False, True):
            try:
                self.request("DELETE", f"/subjects/{name}", params={"permanent": permanent})
            except Refused as error:
                if error.status != httpx.codes.NOT_FOUND:
                    raise

    def versions(self, subject: str) -> list[int]:
        return sorted(self.find(f"/subjects/{quote(subject, safe='')}/versions") or [])

    def version(self, subject: str, version: int) -> SchemaVersion:
        found = self.get(f"/subjects/{quote(subject, safe='')}/versions/{version}")
        return SchemaVersion(subject, found["version"], found["id"], json.loads(found["schema"]))

    def schema(self, schema_id: int) -> Any:
        found = self.find(f"/schemas/ids/{schema_id}")
        return found and json.loads(found["schema"])
