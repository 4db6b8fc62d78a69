"""The witness: a Downward API volume that shows the allocatable of the kubelet's own copy of the Node.

The kubelet rewrites the volume when the pod changes, and not when the Node does. So the daemon changes an
annotation of its own pod, which is called a poke, and the volume shows that annotation beside the figures.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from hotplug.model.hold import PREFIX
from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node_resources import ALLOCATABLE, Field, NodeResources
from hotplug.model.stored import Stored

POKE = f"{PREFIX}poke"


def witnessed(resources: NodeResources) -> NodeResources:
    """Those figures that the volume shows."""
    return resources.only((Field(ALLOCATABLE, CPU), Field(ALLOCATABLE, MEMORY)))


@dataclass(frozen=True, kw_only=True, slots=True)
class Volume:
    """The files, as the kubelet wrote them together."""

    namespace: str
    name: str
    poke: str
    allocatable: ResourceList


class ProofReason(StrEnum):
    AGREES = "WitnessAgrees"
    ABSENT = "NoWitness"
    UNREADABLE = "WitnessUnreadable"
    POKE_FAILED = "PokeFailed"
    NOT_REFRESHED = "WitnessNotRefreshed"
    DISAGREES = "WitnessDisagrees"


class Proof(Stored, frozen=True, kw_only=True):
    """Which proof ends this node's fences, and why."""

    by: Literal["witness", "marker"]
    reason: str
    message: str


NO_WITNESS = Proof(
    by="marker", reason=ProofReason.ABSENT, message="Only the chart's pod has a witness, which is faster."
)
