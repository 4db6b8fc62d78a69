"""A simulated node at a glance: what kubectl would show, and what a fresh kubelet would change."""

from collections import Counter

import msgspec

from hotplug.model.quantity import parse_whole
from hotplug.model.text import counted, human_bytes, printable, some
from hotplug.sim.api.policy import MARKER
from hotplug.sim.node import SimNode
from hotplug.sim.oracle import fence_kind

_SHOWN = 10


class Summary(msgspec.Struct, frozen=True):
    name: str
    sysroot: str
    cpus: int
    memory_bytes: int
    capacity: dict[str, str]
    """Empty while the Node is deleted."""
    allocatable: dict[str, str]
    fence: str | None
    """`taint` or `cordon` while hotplug keeps the scheduler away."""
    conditions: dict[str, str]
    """Those of hotplug's that are True, with their messages."""
    pods: dict[str, str]
    events: list[str]
    differences: list[str]
    memory_use_bytes: int
    """Of its pods."""


class ClusterSummary(msgspec.Struct, frozen=True):
    nodes: list[Summary]
    host_free_memory_bytes: int


def summarise_cluster(node: SimNode) -> ClusterSummary:
    with node.lock:
        return ClusterSummary([summarise(each) for each in node.members], node.host_free_memory or 0)


def summarise(node: SimNode) -> Summary:
    with node.lock:
        differences = node.differences()
        status = node.api.node["status"] if node.api.registered else {}
        others = {each.description.name for each in node.members if each is not node}
        events = [
            each for each in node.api.events if each.get("involvedObject", {}).get("name") not in others
        ]
        return Summary(
            name=node.description.name,
            sysroot=str(node.sysroot),
            cpus=len(node.machine.cpus.online),
            memory_bytes=node.machine.memory.total,
            capacity=status.get("capacity", {}),
            allocatable={
                name: size
                for name, size in status.get("allocatable", {}).items()
                if not name.startswith(MARKER)
            },
            fence=fence_kind(node.api.node) if node.api.registered else None,
            conditions={
                each["type"]: each.get("message", "")
                for each in status.get("conditions", ())
                if each["type"].startswith("Hot") and each["status"] == "True"
            },
            pods={pod.key: pod.reason or pod.phase for pod in node.pods},
            events=[f"{event.get('reason')}: {event.get('message')}" for event in events[-_SHOWN:]],
            differences=differences,
            memory_use_bytes=sum(pod.memory_use for pod in node.kubelet.pods.values()),
        )


def render(summary: Summary) -> str:
    rows = [("Machine", f"{counted(summary.cpus, 'CPU')}, {human_bytes(summary.memory_bytes)}")]
    for label, sizes in (("Capacity", summary.capacity), ("Allocatable", summary.allocatable)):
        shown = sizes and f"cpu {sizes['cpu']}, memory {human_bytes(parse_whole(sizes['memory']))}"
        extended = "".join(f", {name} {amount}" for name, amount in sizes.items() if "/" in name)
        rows.append((label, f"{shown}{extended}" if shown else "the Node is deleted"))
    if summary.fence:
        rows.append(("Fence", f"{summary.fence}, until the kubelet has seen the raise"))
    phases = []
    for phase, count in Counter(summary.pods.values()).items():
        names = some([name for name, each in summary.pods.items() if each == phase], 3)
        phases.append(f"{count} {phase}" + ("" if phase == "Running" else f" ({names})"))
    rows.append(("Pods", ", ".join(phases) or "none"))
    rows += [("Condition", f"{name}: {message}") for name, message in summary.conditions.items()]
    rows += [("Event", event) for event in summary.events]
    lines = [
        f"Simulated node {summary.name}",
        "",
        *(f"  {name:<13}{printable(text)}" for name, text in rows),
        "",
    ]
    if not summary.differences:
        return "\n".join([*lines, "Every figure is what a freshly started kubelet would give."])
    lines.append(f"A freshly started kubelet would change {counted(len(summary.differences), 'figure')}:")
    lines += [f"  {line}" for line in summary.differences[:_SHOWN]]
    return "\n".join([*lines, "  ..."] if len(summary.differences) > _SHOWN else lines)


def cluster_rows(cluster: ClusterSummary) -> list[tuple[object, ...]]:
    """A heading, and a row for each node."""
    rows: list[tuple[object, ...]] = [("NODE", "CPUS", "MEMORY", "PODS", "PODS USE", "SYSROOT")]
    for each in cluster.nodes:
        running = sum(phase == "Running" for phase in each.pods.values())
        sizes = (each.cpus, human_bytes(each.memory_bytes), running, human_bytes(each.memory_use_bytes))
        rows.append((each.name, *sizes, each.sysroot))
    return rows


def cluster_notes(cluster: ClusterSummary) -> list[str]:
    phases = {
        name: phase for each in cluster.nodes for name, phase in each.pods.items() if phase != "Running"
    }
    notes = [f"The host has {human_bytes(cluster.host_free_memory_bytes)} free."]
    for phase in dict.fromkeys(phases.values()):
        notes.append(f"{phase}: {some([name for name, each in phases.items() if each == phase])}.")
    return notes
