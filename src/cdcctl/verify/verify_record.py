"""What `verify` last found of each table, whoever ran it."""

import time
from collections.abc import Mapping

from filelock import FileLock

from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.folder.report import Report
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import exactly
from cdcctl.value import Value

RESULTS = ("equal", "different", "stopped", "skipped", "unverified")


class Record(Value):
    results: dict[str, str] = {}
    # When a run over all tables last ended.
    finished_at: float | None = None
    # Why the keeper's last run did not end, if no other has since.
    failure: str | None = None

    def of_listed(self, report: Report) -> dict[str, str]:
        """One of RESULTS for each table and job that the pipeline has now."""
        tables = [table.label for table in report.tables if table.state != "dropped"]
        labels = [*tables, *(exactly(JOBS_SCHEMA, job.name) for job in report.jobs)]
        return {label: self.results.get(label, "unverified") for label in labels}


def _document(home: Home) -> Document[Record]:
    return Document(home.run / "verified.json", Record, durable=False)


def read(home: Home) -> Record:
    return _document(home).load()


def note(home: Home, states: Mapping[str, str], *, whole: bool) -> None:
    results = {label: "equal" if state == "repaired" else state for label, state in states.items()}
    with FileLock(home.run / "verified.lock"):
        before = read(home)
        after = (
            Record(results=results, finished_at=time.time()) if whole else before.but(results=before.results | results)
        )
        _document(home).save(after)


def note_failure(home: Home, why: str) -> None:
    with FileLock(home.run / "verified.lock"):
        _document(home).save(read(home).but(failure=why))
