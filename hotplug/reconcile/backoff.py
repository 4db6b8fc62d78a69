"""Delays between retries."""

import random

from hotplug.model.settings import Settings


def backoff(failures: int, settings: Settings) -> float:
    """Doubling up to a cap, with jitter so that a fleet does not retry in step."""
    longest = min(settings.retry_min * 2.0 ** min(max(failures - 1, 0), 32), settings.retry_max)
    return longest * random.uniform(0.5, 1)
