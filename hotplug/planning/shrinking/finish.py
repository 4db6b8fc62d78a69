"""`shrink finish`: whether the hypervisor has taken what was prepared, and no other."""

from hotplug.model.errors import HotplugError
from hotplug.model.machine import MEMORY, Parts
from hotplug.model.memory import Dimm
from hotplug.model.resources import describe, describe_parts
from hotplug.model.state import Shrink
from hotplug.model.text import some
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.snapshot import NodeSnapshot


def check_unplugged(snapshot: NodeSnapshot, sizes: Assessment) -> tuple[str, ...]:
    """Gives warnings, or raises HotplugError if the shrink cannot be finished."""
    shrink = sizes.state.shrink
    if shrink is None or not shrink.ready:
        raise HotplugError("no shrink is prepared, or its deadline has passed. See `hotplug status`.")
    wrong = wrong_dimm(snapshot, shrink)
    if wrong and sizes.lost.memory:
        raise HotplugError(f"the node has lost {sizes.lost}. {wrong}")
    if left := _still_plugged(sizes, shrink):
        names = some([str(dimm) for dimm in _unmoved(snapshot, shrink)])
        refused = (
            f" If the hypervisor was asked for {names}, the guest has refused; see `dmesg`." if names else ""
        )
        raise HotplugError(
            f"the machine still has {' and '.join(left)} more than was prepared for. "
            f"Unplug that first, or run `hotplug shrink abort`.{refused}"
        )
    stranded = describe_parts(shrink.offlined & snapshot.offline, sizes.state.block_size)
    offline = f"Still plugged in, but offline: {stranded}. Unplug that, or run `hotplug online --all`."
    kept = Parts(cpus=shrink.named_cpus & snapshot.machine.online)
    wrong_cpus = f"The wrong CPUs were pulled: the machine still has {kept}." if kept else ""
    return tuple(filter(None, (wrong, wrong_cpus, offline if stranded else "")))


def wrong_dimm(snapshot: NodeSnapshot, shrink: Shrink | None) -> str:
    """Empty unless another DIMM has gone in place of one that was named."""
    if not shrink or snapshot.slots is None:
        return ""
    gone, unmoved = shrink.memory_parts.other_slots - snapshot.slots, _unmoved(snapshot, shrink)
    if not (gone and unmoved):
        return ""
    asleep = any(Parts(blocks=dimm.blocks) & snapshot.offline for dimm in unmoved)
    cure = " Run `hotplug shrink abort` to bring that back online." if asleep else ""
    return (
        f"The wrong DIMM was pulled: slot {gone}, in place of {some([str(dimm) for dimm in unmoved])}.{cure}"
    )


def _unmoved(snapshot: NodeSnapshot, shrink: Shrink) -> list[Dimm]:
    return [dimm for dimm in shrink.memory_parts.dimms if dimm.blocks & snapshot.present.blocks]


def _still_plugged(sizes: Assessment, shrink: Shrink) -> list[str]:
    plugged = {**sizes.actual, MEMORY: sizes.state.actual.memory - shrink.balloon}
    extra = {name: plugged[name] - bound for name, bound in shrink.to.amounts().items()}
    return [describe(n, count) for n, count in extra.items() if count > (shrink.slack if n == MEMORY else 0)]
