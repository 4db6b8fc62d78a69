"""When to try again: the one backoff, and the one rule for which errors of the API server pass."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from hotplug.cluster.api import ApiError
from hotplug.host.clock import Clock

T = TypeVar("T")


class Delays(Protocol):
    """The first and the longest delay, in seconds. The daemon's settings are one."""

    @property
    def retry_min(self) -> float: ...

    @property
    def retry_max(self) -> float: ...


@dataclass(frozen=True, slots=True)
class RetryDelays:
    retry_min: float = 0.1
    retry_max: float = 5


def backoff(failures: int, delays: Delays) -> float:
    """Doubling up to a cap, with jitter so that a fleet does not retry in step."""
    longest = min(delays.retry_min * 2.0 ** min(max(failures - 1, 0), 32), delays.retry_max)
    return longest * random.uniform(0.5, 1)


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later: no answer, a conflict, an overload or a server's error."""
    return isinstance(error, ApiError) and (error.status in (0, 408, 409, 410, 429) or error.status >= 500)


def delay_after(error: BaseException, failures: int, delays: Delays) -> float:
    """The backoff, or longer if the API server has asked for that."""
    return max(backoff(failures, delays), error.retry_after if isinstance(error, ApiError) else 0)


def retry(call: Callable[[], T], *, tries: int = 6, clock: Clock | None = None) -> T:
    """Make a request that is safe to repeat, until it gets past the transient errors."""
    for failures in range(1, tries):
        try:
            return call()
        except ApiError as error:
            if not is_transient(error):
                raise
            (clock or Clock()).sleep(delay_after(error, failures, RetryDelays()))
    return call()
