"""Which machine is a Node's, and whether it may be touched.

A node reports its own UUID, so a compromised one can name another's machine. Two rules bound that: a machine
that two Nodes claim is never touched, and the autoscaler needs either an `only` or the Node's own name.
"""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.node import Node
from hotplug.model.resize import RefusedError, ResizeReason
from hotplug.model.text import some
from hotplug.model.vm import Listing, MachineRef, NodeIdentity
from hotplug.planning.resizing.snapshot import Found
from hotplug.planning.resizing.troubles import trouble_of


class NoMachineError(RefusedError):
    def __init__(self, message: str, brief: str) -> None:
        super().__init__(message, ResizeReason.MACHINE_NOT_FOUND)
        self.brief = brief
        """The same for an Event, without a hypervisor's own words."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Reply:
    """What one hypervisor says of one node."""

    hypervisor: str
    only: str | None
    machines: Sequence[MachineRef] = ()
    error: HotplugError | None = None
    """Why it has not said."""
    rivals: Sequence[str] = ()
    """The other Nodes that claim one of those machines."""


def identity_of(node: Node) -> NodeIdentity:
    return NodeIdentity(node=node.name, provider_id=node.provider_id, system_uuid=node.system_uuid)


def match_all(listing: Listing, nodes: Iterable[NodeIdentity]) -> dict[str, list[MachineRef]]:
    """Each node's machines. An index spares trying each of thousands of machines for each node."""
    by_uuid: dict[str, list[MachineRef]] = defaultdict(list)
    for machine in listing.machines:
        for uuid in {machine.uuid, machine.other_uuid} - {""}:
            by_uuid[uuid].append(machine)
    matches = {}
    for node in nodes:
        keys = {node.system_uuid.lower(), node.provider_id.lower().rpartition("/")[2]}
        candidates = {each.id: each for key in keys for each in by_uuid.get(key, ())}
        if candidates:
            matches[node.node] = replace(listing, machines=tuple(candidates.values())).matching(node)
    return matches


def require_identity(node: NodeIdentity) -> None:
    if not (node.provider_id or node.system_uuid):
        problem = "has no providerID and no system UUID. Give its machine a UUID."
        raise NoMachineError(f"{node.node} {problem}", f"it {problem}")


def choose(node: NodeIdentity, replies: Sequence[Reply], *, needs_name: bool) -> Found:
    """Raises NoMachineError, or InputError for a mistake in hypervisors.yaml."""
    matches = [(reply, machine) for reply in replies for machine in reply.machines]
    if not matches:
        raise _not_found(node, replies)
    if matches[1:]:
        cure = "Give each machine a UUID of its own, and list each hypervisor once."
        raise NoMachineError(
            f"several machines have {_sought(node)}. Asked {_report(replies)} {cure}",
            f"several machines have its UUID. {cure}",
        )
    reply, machine = matches[0]
    if reply.rivals:
        problem = (
            f"is claimed by {some(sorted(reply.rivals))} too. Delete a Node that is stale, or give each "
            "machine a UUID of its own. A node that reports another's may be compromised."
        )
        raise NoMachineError(f"the machine of {node.node} {problem}", f"its machine {problem}")
    if reply.only is not None and not fnmatch.fnmatchcase(machine.name, reply.only):
        raise NoMachineError(
            f'the machine with {_sought(node)} is outside `only: "{reply.only}"`. Asked {_report(replies)} '
            "Widen that in hypervisors.yaml, if it may be touched.",
            "its machine is outside its hypervisor's `only`. Widen that in hypervisors.yaml.",
        )
    if reply.only is None and needs_name and _short(machine.name) != _short(node.node):
        cure = (
            f"If that is right, add `only` to the entry {reply.hypervisor} in hypervisors.yaml, with a "
            'pattern for the machines that may be touched, such as `only: "k8s-*"`.'
        )
        raise NoMachineError(
            f"the machine of {node.node} is named {machine.name}. {cure}",
            f"its machine has another name in the hypervisor. {cure}",
        )
    unasked = tuple(f"{each.hypervisor} could not be asked: {each.error}" for each in replies if each.error)
    return Found(hypervisor=reply.hypervisor, machine=machine, unasked=unasked)


def _short(name: str) -> str:
    return name.partition(".")[0].lower()


def _not_found(node: NodeIdentity, replies: Sequence[Reply]) -> HotplugError:
    errors = [each.error for each in replies if each.error]
    if len(errors) == len(replies):
        message = f"no hypervisor could be asked. {_report(replies)}"
    else:
        message = (
            f"found no running machine with {_sought(node)}. Asked {_report(replies)} Check hypervisors.yaml."
        )
    if any(isinstance(each, InputError) for each in errors):
        return InputError(message)
    if errors:
        name, error = next((each.hypervisor, each.error) for each in replies if each.error)
        return NoMachineError(
            message, f"{name} may have its machine, and cannot be asked: {trouble_of(error)}"
        )
    brief = "no hypervisor has a running machine with its providerID or UUID. Check hypervisors.yaml."
    return NoMachineError(message, brief)


def _sought(node: NodeIdentity) -> str:
    keys = {
        "providerID": "" if node.provider_id.endswith("://") else node.provider_id,
        "UUID": node.system_uuid,
    }
    return " or ".join(f"the {name} {value}" for name, value in keys.items() if value)


def _report(replies: Sequence[Reply]) -> str:
    def said(reply: Reply) -> str:
        if reply.error:
            return str(reply.error).rstrip(".")
        return some([each.name for each in reply.machines]) or "none"

    return " ".join(f"{each.hypervisor}: {said(each)}." for each in replies)
