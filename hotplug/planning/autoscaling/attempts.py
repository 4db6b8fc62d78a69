"""Between the autoscaler's count of a resize, and that resize's own record and target."""

from hotplug.model.resize import AUTOSCALER, Wanted
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Attempt, Resize


def wanted_by(attempt: Attempt) -> Wanted:
    """A resource that the attempt does not move is not named, so that nothing else can make it move."""
    return Wanted.exactly(
        cpus=attempt.to.cpus if attempt.to.cpus != attempt.start.cpus else None,
        memory=attempt.to.memory if attempt.to.memory != attempt.start.memory else None,
        only="grow" if attempt.grows else "shrink",
        urgent=attempt.urgent,
    )


def left_behind(info: NodeInfo) -> Attempt | None:
    """The resize that an autoscaler has left unfinished on this node."""
    record, machine = info.scaling.resize, info.machine
    if not (record and machine and record.spec.by == AUTOSCALER and record.is_unfinished):
        return None
    start = to = machine.size
    if record.status.before and record.spec.target:
        start, to = Size.of(record.status.before), Size.of(record.spec.target)
    # The node may have written the record itself.
    to = Size(
        min(to.cpus, max(info.most_cpus, machine.size.cpus)),
        min(to.memory, max(info.most_memory, machine.size.memory)),
    )
    cpu, memory = record.status.allocatable or (info.offered_cpu, info.offered_memory)
    more_cpu, more_memory = info.gain(start, to)
    cpu, memory = cpu + max(more_cpu, 0), memory + max(more_memory, 0)
    return Attempt(start=start, to=to, since=record.status.renewed, cpu=cpu, memory=memory)


def picking_up(info: NodeInfo, left: Attempt, now: float) -> Resize:
    """End a resize where it stands.

    What has been plugged is brought online and saved. A shrink is undone, unless its unplug has begun.
    """
    assert info.machine
    if not left.grows:
        attempt = Attempt(start=left.start, to=left.to, since=now, cpu=left.cpu, memory=left.memory)
        return Resize(info.name, attempt, Wanted(only="shrink"), resumed=True)
    present = info.machine.size
    start = Size(min(left.start.cpus, present.cpus), min(left.start.memory, present.memory))
    cpu, memory = info.offered_at(present)
    attempt = Attempt(start=start, to=present, since=now, cpu=cpu, memory=memory)
    return Resize(info.name, attempt, wanted_by(attempt), resumed=True)
