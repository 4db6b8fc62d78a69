"""The fence, which keeps the scheduler off a raised Node until the kubelet has seen the raise."""

import functools
from typing import Annotated, Literal

import msgspec

from hotplug.model.hold import PREFIX
from hotplug.model.node_resources import NodeResources
from hotplug.model.stored import Seconds, Stored, decode

FENCE = f"{PREFIX}fence"
TAINT_KEY = f"{PREFIX}resizing"
CORDON_TAINT_KEY = "node.kubernetes.io/unschedulable"
FENCE_USER = "hotplug:fence"
"""Whom a kubelet's credentials impersonate to set the taint, which they may not do themselves."""
MARKER_PREFIX = f"{PREFIX}marker-"
"""A marker is a key in allocatable alone, which the kubelet deletes once its copy of the Node has it."""

VERSION = 1
FenceKind = Literal["taint", "cordon"]


class Fence(Stored, frozen=True, kw_only=True):
    """The fence annotation. Times are seconds since boot, which no one can set."""

    version: int
    boot: str
    kind: FenceKind
    since: Seconds
    timeout: Seconds
    owns_cordon: bool = False
    """False if the Node was cordoned already, by an operator or for an unplug."""
    marker: str = ""
    """Empty until the raise is written."""
    before: NodeResources | None = None
    """The figures to go back to without proof. None if the raise cannot be taken back."""
    kubelet_reported: NodeResources | None = None
    """What those figures would have to be held against."""
    awaited: NodeResources | None = None
    """What the witness must show to prove the raise. None if only the marker can."""

    @property
    def joinable_until(self) -> float:
        """Until then it takes in further raises, and is not reported."""
        return self.since + self.timeout / 3

    @property
    def deadline(self) -> float:
        return self.since + self.timeout


class FenceHistory(Stored, frozen=True, kw_only=True):
    """The last fence, from which the next one is paced."""

    closed: Seconds
    opened: Seconds
    repaid: Seconds
    """By then the Node will have been open for four fifths of the time."""
    failures: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Fences in a row that ended without proof."""
    witnessed: str = ""
    """The marker of its raise, if the witness proved that. Otherwise `opened` dates a status write."""


@functools.lru_cache(maxsize=4)  # a pass asks the Node for it many times
def decode_fence(text: str) -> Fence:
    """A garbled record reads as a fence of no boot, which is lifted at once."""
    return decode(text, Fence) or Fence(
        version=VERSION, boot="", kind="cordon", since=0, timeout=0, owns_cordon=True
    )
