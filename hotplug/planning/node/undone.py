"""The one rule: `UpToDate` means that a pass has read everything, and has found nothing to do."""

from dataclasses import dataclass

from hotplug.model.changes import Skipped
from hotplug.model.node import Node, Problem, Reason
from hotplug.planning import problems
from hotplug.planning.sizes.assessment import Assessment
from hotplug.planning.snapshot import NodeSnapshot


@dataclass(frozen=True, kw_only=True, slots=True)
class Undone:
    """Whatever a pass leaves for a later one, whether or not a problem names it."""

    skipped: tuple[Skipped, ...] = ()
    passing: tuple[str, ...] = ()
    """What a command waits for, or reports itself."""
    moving: bool = False

    def __bool__(self) -> bool:
        return bool(self.skipped or self.passing or self.moving)


def with_undone(found: tuple[Problem, ...], undone: Undone, snapshot: NodeSnapshot) -> tuple[Problem, ...]:
    """`found`, which is empty afterwards only if nothing has stayed undone."""
    # Once shown it stays, through a restart of the daemon and a command's pass alike.
    shown = snapshot.node and snapshot.node.pending_reason in (Reason.UNFINISHED, Reason.SETTLING)
    overdue = snapshot.steady.overdue or shown
    if undone.moving and overdue:
        return (*found, problems.settling())
    causes = [
        f"{each.name}: {each.reason}" for each in undone.skipped if overdue or snapshot.steady.overdue is None
    ]
    causes += undone.passing if overdue else ()
    return found or ((problems.unfinished(dict.fromkeys(causes)),) if causes else ())


def infeasible_resizes(snapshot: NodeSnapshot, sizes: Assessment, node: Node) -> tuple[Problem, ...]:
    """Of pods that the Node has room for, and a kubelet of its first size would not."""
    first = sizes.kubelet_reported.allocatable if sizes.kubelet_reported else {}
    shown = node.resources.allocatable
    pods = [
        pod
        for pod in snapshot.pods or ()
        if pod.resize_infeasible
        and all(count <= shown.get(name, count) for name, count in pod.desired_requests.items())
        and any(count > first.get(name, count) for name, count in pod.desired_requests.items())
    ]
    return (problems.resize_infeasible({pod.label: pod.resize_message for pod in pods}),) if pods else ()
