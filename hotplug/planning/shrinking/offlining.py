"""Which parts a shrink takes offline, and when it gives that up."""

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.request import Request, Response
from hotplug.model.state import Ceiling, Shrink
from hotplug.planning.shrinking.choices import (
    blocks_to_spare,
    choose_cpus,
)
from hotplug.planning.shrinking.memory import ZONE_CURE
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.snapshot import NodeSnapshot, ShrinkFacts
from hotplug.planning.steps import TakeOffline

_LONGEST_OFFLINING = 30
"""In one pass, so that the loop stays within its watchdog and still sees an unplug."""


def shrink_facts(snapshot: NodeSnapshot) -> ShrinkFacts:
    facts = snapshot.shrinking or ShrinkFacts(has_policy=True)
    if facts.unreadable:
        raise HotplugError(facts.unreadable)
    return facts


def parts_to_take(request: Request, snapshot: NodeSnapshot, shrink: Shrink) -> Parts:
    """Those to take offline. The CPUs are chosen late, as a pod may have been pinned to one meanwhile."""
    cpus = choose_cpus(
        snapshot.machine.online, keep=shrink.to.cpus, named=request.cpu_ids, facts=shrink_facts(snapshot)
    )
    chosen = Parts(cpus, shrink.memory_parts.blocks) & snapshot.present
    return shrink.offlined | chosen if request.offline else Parts()


def recording(shrink: Shrink, parts: Parts) -> Shrink:
    """It is recorded a pass before any goes offline, so that whatever happens they can be put back."""
    return structs.replace(shrink, offlined=parts, movable=parts.blocks - shrink.memory_parts.kernel_blocks)


def take_early(request: Request, snapshot: NodeSnapshot, sizes: Assessment, shrink: Shrink) -> Shrink:
    """What can go with no eviction. If the kernel refuses it, no pod has been evicted for nothing."""
    parts, size = parts_to_take(request, snapshot, shrink), shrink_facts(snapshot).layout.block_size
    parts = Parts(parts.cpus, blocks_to_spare(snapshot, sizes, parts.blocks, size))
    memory = sizes.actual[MEMORY] - len(parts.blocks) * size if parts.blocks else None
    return structs.replace(recording(shrink, parts), early=Ceiling(cpus=shrink.to.cpus, memory=memory))


def take_offline(
    request: Request, response: Response, snapshot: NodeSnapshot, shrink: Shrink, *, overdue: bool
) -> tuple[TakeOffline, ...]:
    left = shrink.offlined - snapshot.offline
    stuck = max(left.blocks, default=0)  # they go from the top
    dimms = "".join(
        f" So the guest refuses {dimm}." for dimm in shrink.memory_parts.dimms if stuck in dimm.blocks
    )
    cure = f"{dimms} {ZONE_CURE}" * bool(left.blocks)
    for failure in snapshot.failures:
        if isinstance(failure.action, TakeOffline):
            raise HotplugError(f"{failure.message.rstrip('.')}.{cure}")
    if overdue:
        what = f"memory block {stuck}" if left.blocks else f"CPU {max(left.cpus)}"
        raise HotplugError(f"{what} did not go offline in time.{cure}")
    remembered = snapshot.checkpoint.state.shrink if snapshot.checkpoint.state else None
    if not remembered or left - remembered.offlined:  # a lost annotation must not strand them
        return ()
    return (TakeOffline(left, min(response.since + request.timeout - snapshot.uptime, _LONGEST_OFFLINING)),)
