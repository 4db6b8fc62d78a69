"""The most that an amount has been within a sliding window of time."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Peak(NamedTuple, Generic[T]):
    amount: int
    at: float
    """When it was last so high."""
    cause: T


def slide(peaks: tuple[Peak[T], ...], latest: Peak[T], *, window: float) -> tuple[Peak[T], ...]:
    """Peaks are in falling order: the first is the window's, and each other's turn comes as those expire."""
    if peaks:  # the amount that was seen last may have lasted until just now
        peaks = (*peaks[:-1], Peak(peaks[-1].amount, latest.at, peaks[-1].cause))
    start = latest.at - window
    return (*(each for each in peaks if each.amount > latest.amount and each.at > start), latest)
