"""Each pool's status, written behind the decisions, and only when it has changed."""

from collections.abc import Callable, Iterable

import structlog

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.pools import write_status
from hotplug.cluster.retry import Delays, delay_after
from hotplug.cluster.worker import Worker
from hotplug.model.errors import HotplugError
from hotplug.planning.pools.status import PoolReport

log = structlog.get_logger()


class PoolStatusWriter:
    def __init__(self, api: Api, delays: Delays, *, gap: float, leads: Callable[[], bool]) -> None:
        """`gap` is the least time between two rounds of writes, as a busy pool changes in every pass."""
        self._api, self._delays, self._gap, self._leads = api, delays, gap, leads
        self._due: list[PoolReport] = []
        self._sent: dict[str, PoolReport] = {}
        """By UID, until the watch shows it."""
        self._failures = 0
        self._is_resting = False
        self._worker = Worker("pools", self._write_due)
        self._worker.thread.start()

    def close(self) -> None:
        self._worker.stop()

    def show(self, reports: Iterable[PoolReport]) -> None:
        self._due = [each for each in reports if each.status != each.pool.status]
        if self._due and not self._is_resting:
            self._worker.wake()

    def _write_due(self) -> float | None:
        self._is_resting = False
        due = self._due if self._leads() else []
        self._sent = {each.pool.uid: each for each in due if self._sent.get(each.pool.uid) == each}
        if not (unsent := [each for each in due if each.pool.uid not in self._sent]):
            return None
        self._is_resting = True
        errors = [error for each in unsent if (error := self._write(each))]
        self._failures = self._failures + 1 if errors else 0
        return max(self._gap, delay_after(errors[0], self._failures, self._delays) if errors else 0)

    def _write(self, report: PoolReport) -> HotplugError | None:
        try:
            write_status(self._api, report.pool, report.status)
        except HotplugError as error:
            if not (isinstance(error, ApiError) and error.status == 404):  # it has been deleted
                log.warning("status not written", pool=report.pool.name, error=str(error), once=True)
                return error
        self._sent[report.pool.uid] = report
        return None
