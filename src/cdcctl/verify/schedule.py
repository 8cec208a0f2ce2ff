"""The keeper's runs of `verify`."""

import logging
import time
from collections.abc import Sequence

from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.verify import verify_record
from cdcctl.verify.verifier import verify
from cdcctl.warehouses.base import Warehouse

log = logging.getLogger(__name__)
_CATCH_UP_SECONDS = 900
_RETRY_SECONDS = 900


class VerifySchedule:
    def __init__(self, home: Home, warehouses: Sequence[Warehouse]) -> None:
        self._home = home
        self._warehouses = warehouses
        self._interval = home.settings.verify_hours * 3600
        self._not_before = 0.0

    def _is_due(self) -> bool:
        home = self._home
        report, last = home.report.read(), verify_record.read(home).finished_at or 0
        # Either would only keep it waiting, and a waiter makes the keeper hurry.
        held = self._home.config.read().paused or any(table.state == "copying" for table in report.tables)
        return bool(report.heartbeat_at) and not held and time.time() >= max(last + self._interval, self._not_before)

    def run(self) -> None:
        if not self._is_due():
            return
        try:
            verdicts = verify(self._home, self._warehouses, [], _CATCH_UP_SECONDS, Progress())
        except CdcctlError as error:
            log.warning("Could not verify: %s", error.message)
            verify_record.note_failure(self._home, error.message)
        else:
            log.info("Verified: %d of %d passed", sum(verdict.passed for verdict in verdicts), len(verdicts))
        finally:
            self._not_before = time.time() + min(self._interval, _RETRY_SECONDS)
