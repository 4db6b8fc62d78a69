"""Which parts a shrink takes offline, and when it gives that up."""

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE, IdSet
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.request import Request, Response
from hotplug.model.state import Ceiling, Shrink
from hotplug.planning.shrinking.choices import (
    blocks_to_spare,
    choose_cpus,
)
from hotplug.planning.shrinking.memory import ZONE_CURE, doubts
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.snapshot import NodeSnapshot, ShrinkFacts
from hotplug.planning.steps import TakeOffline

_LONGEST_OFFLINING = 30
"""In one pass, so that the loop stays within its watchdog and still sees an unplug."""
_BUSY_CURE = "It is movable, but some of its pages are busy or pinned. Try again later."


def shrink_facts(snapshot: NodeSnapshot) -> ShrinkFacts:
    facts = snapshot.shrinking or ShrinkFacts(has_policy=True)
    if facts.unreadable:
        raise HotplugError(facts.unreadable)
    return facts


def parts_to_take(request: Request, snapshot: NodeSnapshot, shrink: Shrink) -> Parts:
    """Those to take offline. The CPUs are chosen late, as a pod may have been pinned to one meanwhile."""
    facts, online = shrink_facts(snapshot), snapshot.machine.online
    # Without --offline, the hypervisor may have some way that the guest cannot see.
    removable = facts.removable if request.offline or shrink.named_cpus else online
    cpus = choose_cpus(online, keep=shrink.to.cpus, named=shrink.named_cpus, free=removable - facts.protected)
    chosen = Parts(cpus, shrink.memory_parts.blocks) & snapshot.present
    return shrink.offlined | chosen if request.offline else Parts()


def early_parts(request: Request, snapshot: NodeSnapshot, sizes: Assessment, shrink: Shrink) -> Parts:
    """Those that can go offline with no eviction. The blocks least likely to empty are among them first."""
    if shrink.early or not request.offline:
        return shrink.offlined
    parts, stuck = parts_to_take(request, snapshot, shrink), shrink.memory_parts.kernel_blocks
    blocks = sorted(parts.blocks, key=lambda block: (block not in stuck, -block))
    count = blocks_to_spare(snapshot, sizes, len(blocks), shrink_facts(snapshot).layout.block_size)
    return Parts(parts.cpus, IdSet.of(blocks[:count]))


def reasons_to_doubt(snapshot: NodeSnapshot, shrink: Shrink, *, offline: IdSet = NONE) -> tuple[str, ...]:
    online = snapshot.machine.online
    least = len(online - shrink_facts(snapshot).removable)
    cpus = f"The guest cannot take CPUs offline below {least}." if least > (shrink.to.cpus or least) else ""
    return (*filter(None, [cpus]), *doubts(shrink.memory_parts, offline=offline))


def recording(shrink: Shrink, parts: Parts) -> Shrink:
    """It is recorded a pass before any goes offline, so that whatever happens they can be put back."""
    return structs.replace(shrink, offlined=parts, movable=parts.blocks - shrink.memory_parts.kernel_blocks)


def take_early(request: Request, snapshot: NodeSnapshot, sizes: Assessment, shrink: Shrink) -> Shrink:
    """If the kernel refuses one of these parts, no pod has been evicted for nothing."""
    parts, size = early_parts(request, snapshot, sizes, shrink), shrink_facts(snapshot).layout.block_size
    memory = sizes.actual[MEMORY] - len(parts.blocks) * size if parts.blocks else None
    return structs.replace(recording(shrink, parts), early=Ceiling(cpus=shrink.to.cpus, memory=memory))


def take_offline(
    request: Request, response: Response, snapshot: NodeSnapshot, shrink: Shrink
) -> tuple[TakeOffline, ...]:
    left = shrink.offlined - snapshot.offline
    stuck = max(left.blocks, default=0)  # they go from the top
    dimms = "".join(
        f" So the guest refuses {dimm}." for dimm in shrink.memory_parts.dimms if stuck in dimm.blocks
    )
    cure = ""
    if left.blocks:
        cure = f"{dimms} {ZONE_CURE if stuck in shrink.memory_parts.kernel_blocks else _BUSY_CURE}"
    for failure in snapshot.failures:
        if isinstance(failure.action, TakeOffline):
            raise HotplugError(f"{failure.message.rstrip('.')}.{cure}")
    if snapshot.uptime >= response.since + request.timeout:
        what = f"memory block {stuck}" if left.blocks else f"CPU {max(left.cpus)}"
        raise HotplugError(f"{what} did not go offline in time.{cure}")
    remembered = snapshot.checkpoint.state.shrink if snapshot.checkpoint.state else None
    if not remembered or left - remembered.offlined:  # a lost annotation must not strand them
        return ()
    return (TakeOffline(left, min(response.since + request.timeout - snapshot.uptime, _LONGEST_OFFLINING)),)
