"""Whether the pods still fit after a surprise unplug, and which would have to go."""

from dataclasses import dataclass

from hotplug.model.machine import CPU, MEMORY, PODS, ResourceList
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import Pod
from hotplug.model.resources import resources_for
from hotplug.model.settings import Settings
from hotplug.planning.sizes.admission import choose_victims, refusals_may_differ, refused
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.sizes.rules import under
from hotplug.planning.snapshot import NodeSnapshot


@dataclass(frozen=True, kw_only=True, slots=True)
class Response:
    pods_fit: bool | None
    evict: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class Refusal:
    pods: tuple[str, ...] = ()
    may_differ: bool = False


def room_for_pods(snapshot: NodeSnapshot, sizes: Assessment) -> ResourceList:
    """The allocatable of a kubelet started on the actual machine."""
    return resources_for(sizes.actual, snapshot.kubelet.config).allocatable


def would_be_refused(snapshot: NodeSnapshot, sizes: Assessment) -> Refusal | None:
    """The running pods that a restarted kubelet would fail. None if the pods are not known."""
    if sizes.state.shrink and not sizes.state.shrink.ready:  # it is making room, or else is undone
        return Refusal()
    if snapshot.pods is None:
        return None
    room = resources_for(under(sizes.actual, sizes.state.cap), snapshot.kubelet.config).allocatable
    names = tuple(sorted(pod.label for pod in refused(snapshot.pods, room) if pod.running))
    return Refusal(names, bool(names) and refusals_may_differ(snapshot.pods, room))


def respond(
    snapshot: NodeSnapshot, sizes: Assessment, resources: NodeResources, settings: Settings
) -> Response:
    fit, victims = None, None
    if sizes.lost and snapshot.pods is not None:
        room, shown = room_for_pods(snapshot, sizes), resources.allocatable
        # Only for what was lost: a balloon or a pool of huge pages is no reason to evict.
        lost = {CPU: sizes.lost.cpus, PODS: sizes.lost.cpus, MEMORY: sizes.lost.memory}
        room = {name: count for name, count in room.items() if lost.get(name)}
        fit = not refused(snapshot.pods, room)
        # While the Node says more than there is, the scheduler would send each pod's replacement back.
        lowered = all(shown.get(name, 0) <= count + 2 for name, count in room.items())
        # While the size keeps moving, what counts as lost may already be back.
        if settings.on_unplug == "evict" and not fit and lowered and snapshot.steady.size:
            victims = choose_victims(snapshot.pods, room, snapshot.usage)
    return Response(pods_fit=fit, evict=tuple(victims or ()))
