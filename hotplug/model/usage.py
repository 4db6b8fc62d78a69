"""A node's memory in use, as its daemon tells the autoscaler.

The kubelet evicts on two signals: the pods' working set against kubepods, and the whole machine's against
MemTotal. Both come down to one figure here, the share of the Node's allocatable memory that is used, so use
and requests are in the same unit. The figures are absolute. An old report can therefore ask for a size that
the machine already has, but never for the same growth twice.
"""

from math import ceil
from typing import Annotated

import msgspec

from hotplug.model.hold import PREFIX
from hotplug.model.node import MAX_MEMORY, Node
from hotplug.model.state import Count, Positive
from hotplug.model.stored import Seconds, Stored, decode

USAGE, HISTORY = f"{PREFIX}usage", f"{PREFIX}autoscaler"
VERSION = 1
DEFAULT_TARGET = 75
NEAR_EVICTION = 90
"""From this percentage on, active page cache counts too."""
LEAD_SECONDS = 10
"""A growth takes a few seconds, and the kubelet may go by a capacity that is 5 s old."""
MARGIN = 1.1
"""A resize leaves use this far from its line, so that the next byte does not cause another."""


class UsageWatch(Stored, frozen=True, kw_only=True):
    """What the autoscaler asks a daemon to look out for."""

    target_percent: Annotated[int, msgspec.Meta(ge=0, le=100)] = DEFAULT_TARGET
    """With 0, use grows nothing, and only its peak matters."""
    window: Seconds = 600
    """For how long a peak counts."""


class Usage(Stored, frozen=True, kw_only=True):
    version: int
    boot: str
    total: Positive
    allocatable: Positive
    """These two are MemTotal, and what a kubelet would offer of that."""
    used: Count
    """The kubelet evicts once this reaches `allocatable`."""
    cache: Count = 0
    """The part of it that is active page cache, or that the kernel could otherwise reclaim."""
    rate: Count = 0
    """The bytes a second by which the rest is rising, as far as the pods' own limits let it."""
    peak: Count = 0
    peak_without_cache: Count = 0
    rising: bool = False
    stalled: bool = False
    """Tasks have lately had to wait for memory."""

    def line(self, target_percent: int) -> int:
        """A node that offers less than this must grow."""
        if not target_percent:
            return 0
        return max(_offer_for(self.used, self.used - self.cache, target_percent), self.used + self._ahead)

    def needs(self, target_percent: int) -> int:
        """What it should then offer."""
        used = self.used + self._ahead
        return ceil(_offer_for(used, used - self.cache, target_percent) * MARGIN)

    def keeps(self, target_percent: int) -> int:
        """What it must still offer after a shrink."""
        return ceil(_offer_for(self.peak, self.peak_without_cache, target_percent) * MARGIN)

    @property
    def _ahead(self) -> int:
        """One burst must not take a whole host. A rise that lasts gets a larger target soon enough."""
        return min(self.rate * LEAD_SECONDS, 2 * self.allocatable)


def _offer_for(used: int, without_cache: int, target_percent: int) -> int:
    return max(without_cache * 100 // target_percent, used * 100 // max(target_percent, NEAR_EVICTION))


class _History(msgspec.Struct):
    watch: UsageWatch | None = None


def usage_of(node: Node) -> Usage | None:
    """None unless it is of this boot, and in a format that this release knows."""
    usage = decode(node.annotations.get(USAGE, ""), Usage)
    return usage if usage and (usage.version, usage.boot) == (VERSION, node.boot) else None


def watch_of(node: Node) -> UsageWatch | None:
    """A maximum alone starts the watch too, so that a dry run has figures before any autoscaler has run."""
    history = decode(node.annotations.get(HISTORY, ""), _History)
    if history and history.watch:
        return history.watch
    return UsageWatch() if MAX_MEMORY in node.annotations else None
