"""Whether the pods still fit after a surprise unplug, and which would have to go."""

from dataclasses import dataclass

from hotplug.model.machine import CPU, MEMORY, PODS, Size
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import Pod
from hotplug.model.resources import resources_for
from hotplug.model.settings import Settings
from hotplug.planning.admission import choose_victims, refused
from hotplug.planning.observation import Observation
from hotplug.planning.target import Assessment


@dataclass(frozen=True, kw_only=True, slots=True)
class Response:
    pods_fit: bool | None
    evict: tuple[Pod, ...]


def room_for_pods(seen: Observation, sizes: Assessment) -> Size:
    """The allocatable of a kubelet started on the actual machine."""
    return resources_for(sizes.actual, seen.kubelet.config).allocatable


def respond(seen: Observation, sizes: Assessment, figures: NodeResources, settings: Settings) -> Response:
    fit, victims = None, None
    if sizes.lost and seen.pods is not None:
        room, shown = room_for_pods(seen, sizes), figures.allocatable
        # Only for what was lost: a balloon or a pool of huge pages is no reason to evict.
        lost = {CPU: sizes.lost.cpus, PODS: sizes.lost.cpus, MEMORY: sizes.lost.memory}
        room = {name: count for name, count in room.items() if lost.get(name)}
        fit = not refused(seen.pods, room)
        # While the Node says more than there is, the scheduler would send each pod's replacement back.
        lowered = all(shown.get(name, 0) <= count + 2 for name, count in room.items())
        if settings.on_unplug == "evict" and not fit and lowered:
            victims = choose_victims(seen.pods, room, seen.usage)
    return Response(pods_fit=fit, evict=tuple(victims or ()))
