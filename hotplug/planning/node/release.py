"""What stands in the way of taking hotplug off a Node, for a unit's uninstall and the chart's alike.

Without its hold a Node falls back to the figures that its kubelet started with. Nothing follows the machine
after that, so whatever is half done stays half done.
"""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.guest_memory import ONLINE_ARGUMENT, BootMemory
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import BOOT_MEMORY, MAX_CPUS, MAX_MEMORY, MIN_CPUS, MIN_MEMORY, PAUSED, Node
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import Pod
from hotplug.model.resize import resize_under_way
from hotplug.model.resources import describe_move
from hotplug.model.state import State
from hotplug.model.text import some
from hotplug.planning.sizes.admission import refused
from hotplug.planning.sizes.rules import UNPLUG_TOLERANCE

_OPERATORS = (PAUSED, MIN_CPUS, MAX_CPUS, MIN_MEMORY, MAX_MEMORY)


class Obstacle(Enum):
    RESIZE = auto()
    SHRINK = auto()
    OVERSTATED = auto()
    UNFIT = auto()


def obstacles_to_release(
    node: Node, resources: NodeResources, pods: Iterable[Pod], now: float
) -> dict[Obstacle, str]:
    """Each one with a sentence that states it, for a Node that would be left at `resources`."""
    found = {}
    if resize_under_way(node, now):
        found[Obstacle.RESIZE] = f"A resize of {node.name} is under way."
    elif is_shrinking(node):
        found[Obstacle.SHRINK] = f"A shrink of {node.name} is prepared."
    if node.has_hold_annotations and overstates(node, resources):
        found[Obstacle.OVERSTATED] = (
            f"Without its hold {node.name} would advertise more than the machine has."
        )
    if resources.changed_from(node.resources) and (excess := refused(pods, resources.allocatable)):
        move = describe_move(node.resources.size, resources.size)
        found[Obstacle.UNFIT] = (
            f"Without its hold {node.name} returns to its kubelet's size ({move}), where "
            f"{some([pod.label for pod in excess])} would no longer fit."
        )
    return found


def bytes_kept_by_file(node: Node, boot: BootMemory | None) -> int:
    """The memory that only hotplug's file brings online at the next start, a prepared one included."""
    if not (boot and boot.onlined_by == "hotplug"):
        return 0
    left = node.annotations.get(BOOT_MEMORY, "")
    prepared = node.resources.size[MEMORY] - int(left) if left.isdecimal() and len(left) < 20 else 0
    return max(boot.bytes_at_stake, prepared)


def loss_at_reboot(node: Node, boot: BootMemory | None, pods: Iterable[Pod]) -> tuple[str, bool]:
    """What the next boot would lose without hotplug's file, if anything, and whether pods need that."""
    if not (boot and (at_stake := bytes_kept_by_file(node, boot))):
        return "", False
    boot = structs.replace(boot, bytes_at_stake=at_stake)
    allocatable = node.resources.allocatable
    left = allocatable | {MEMORY: max(0, allocatable.get(MEMORY, 0) - boot.bytes_at_stake)}
    failing = [pod.label for pod in refused(pods, left)]
    harm = f", and fail {some(failing)}" if failing else ""
    cure = f"Add {ONLINE_ARGUMENT} to its kernel's command line."
    return f"Without hotplug, a reboot of {node.name} {boot.loss}{harm}. {cure}", bool(failing)


def own_annotations(node: Node) -> list[str]:
    """Those that hotplug has written. An operator's settings outlast an uninstall."""
    return [name for name in node.annotations if name not in _OPERATORS]


def stored_state(node: Node) -> State | None:
    try:
        return node.state
    except HotplugError:  # a newer hotplug's, which must be removable all the same
        return None


def overstates(node: Node, resources: NodeResources) -> bool:
    """Whether `resources` count hardware that has been unplugged."""
    state, shown = stored_state(node), resources.size
    if state is None or state.boot != node.boot:
        return False
    return (
        shown[CPU] > len(state.actual.cpus) * 1000 or shown[MEMORY] > state.actual.memory + UNPLUG_TOLERANCE
    )


def is_shrinking(node: Node) -> bool:
    state = stored_state(node)
    return bool(state and state.shrink and state.boot == node.boot)
