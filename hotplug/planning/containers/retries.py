"""Which containers have failed, and when each may be tried again.

The runtime is called for one container at a time, and a sick container can take a whole timeout to fail.
So first attempts go ahead of retries. To keep a busy node from starving its retries, one that has waited
for a whole turn goes first, and the first attempts then have the next turn to themselves.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hotplug.model.pod import Container


@dataclass(frozen=True, slots=True)
class Failure:
    label: str
    message: str
    count: int
    """Failed attempts in a row."""
    retry_at: float


@dataclass(frozen=True, slots=True)
class RetryQueue:
    failures: Mapping[str, Failure] = field(default_factory=dict)
    """By container ID."""
    last_retry_at: float = -math.inf
    """When the last pass ended that called the runtime again for a failed container."""

    def is_due(self, container_id: str, now: float) -> bool:
        return container_id not in self.failures or self.failures[container_id].retry_at <= now

    def in_turn(self, containers: Sequence[Container], *, now: float, turn: float) -> list[Container]:
        """The containers that may be attempted now, in the order of their turns."""
        first_attempts = [each for each in containers if each.id not in self.failures]
        first_attempts.sort(key=lambda each: each.started_at)
        retries = [each for each in containers if each.id in self.failures and self.is_due(each.id, now)]
        retries.sort(key=lambda each: self.failures[each.id].retry_at)
        if retries and now - max(self.failures[retries[0].id].retry_at, self.last_retry_at) >= turn:
            return [retries[0], *first_attempts, *retries[1:]]
        return first_attempts + retries
