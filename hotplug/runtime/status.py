"""Asks the runtime, in the background, for what never changes in a container's life.

Only updates must be serial. A container whose status hangs must cost the others nothing, so these reads run
beside the pass, which takes whatever has arrived. Retries have workers of their own, or enough sick
containers would keep a new one from being read at all.
"""

import math
from collections.abc import Collection, Sequence
from concurrent import futures

import cri

_WORKERS, _RETRY_WORKERS = 8, 2
_MOST_WAITS = 10

Description = tuple[cri.ContainerStatus, cri.Sandbox | None]


class StatusReader:
    def __init__(self, client: cri.Client) -> None:
        self._client = client
        self._first_attempts = futures.ThreadPoolExecutor(_WORKERS, "cri-status")
        self._retries = futures.ThreadPoolExecutor(_RETRY_WORKERS, "cri-status-retry")
        self._reads: dict[str, futures.Future[Description]] = {}

    def read(
        self, containers: Sequence[cri.Container], *, failed: Collection[str], wait: float
    ) -> dict[str, Description | cri.CriError]:
        """The answers so far, by ID. It waits only for reads that it has just begun, and drops any others."""
        old, self._reads, begun = self._reads, {}, []
        for each in containers:
            if (read := old.pop(each.id, None)) is None:
                workers = self._retries if each.id in failed else self._first_attempts
                begun.append(read := workers.submit(self._describe, each))
            self._reads[each.id] = read
        for read in old.values():
            read.cancel()
        _wait_while_answers_come(set(begun), wait)

        answers: dict[str, Description | cri.CriError] = {}
        for name in [name for name, read in self._reads.items() if read.done()]:
            try:
                answers[name] = self._reads.pop(name).result()
            except cri.CriError as error:
                answers[name] = error
            except futures.CancelledError:
                continue
        return answers

    def cancel(self) -> None:
        for read in list(self._reads.values()):
            read.cancel()

    def _describe(self, container: cri.Container) -> Description:
        status = self._client.container_status(container.id)
        # By ID, as the whole list has the finished sandboxes too, and can be too large to receive.
        sandboxes = self._client.sandboxes(container.sandbox_id)
        return status, next((each for each in sandboxes if each.id == container.sandbox_id), None)


def _wait_while_answers_come(reads: set[futures.Future[Description]], wait: float) -> None:
    for _ in range(_MOST_WAITS):
        answered, reads = futures.wait(reads, timeout=None if wait == math.inf else wait)
        if not (answered and reads):
            return
