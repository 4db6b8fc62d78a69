"""What a freshly started kubelet would produce, beside what is there."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hotplug.sim.api.errors import Json
from hotplug.sim.api.patch import canonical
from hotplug.sim.api.server import ApiServer
from hotplug.sim.containers import SimContainer
from hotplug.sim.kernel.cgroups import Cgroups, Kubepods
from hotplug.sim.kernel.processes import Process, Processes
from hotplug.sim.kubelet.kubelet import Kubelet
from hotplug.sim.kubelet.rules import Limits, Rules, spell

FENCE = "hotplug.internal/fence"
FENCE_TAINT = "hotplug.internal/resizing"


@dataclass(frozen=True, slots=True)
class NodeFigures:
    capacity: Mapping[str, str]
    allocatable: Mapping[str, str]
    swap: int


@dataclass(frozen=True, slots=True)
class ContainerFigures:
    """Limits are in whole pages, and None is no limit."""

    oom_score_adj: int
    swap_max: int | None
    memory_high: int | None
    other_scores: tuple[int, ...]
    """Of the processes after the main one."""


@dataclass(frozen=True, slots=True)
class Figures:
    node: NodeFigures
    kubepods: Kubepods
    containers: Mapping[str, ContainerFigures]
    """By namespace/pod/container."""
    bystanders: Mapping[int, int]
    """The OOM score of each host process that took over a container's PID."""
    fence: str | None = None


def fence_kind(node: Json) -> str | None:
    """`taint` or `cordon` while hotplug's fence stands, and `unreadable` if its annotation is."""
    if any(taint["key"] == FENCE_TAINT for taint in node["spec"].get("taints", ())):
        return "taint"
    if (text := node["metadata"].get("annotations", {}).get(FENCE)) is None:
        return None
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(text)["kind"])
    return "unreadable"


def expected(kubelet: Kubelet, processes: Processes) -> Figures:
    """Three things should stay as they are: self-chosen scores, bystanders and sandboxed containers."""
    rules = kubelet.measure()
    capacity, allocatable = (
        {name: canonical(text) for name, text in spell(sizes).items()}
        for sizes in (rules.capacity, rules.allocatable)
    )
    top = rules.kubepods()
    containers = {}
    for pod in kubelet.pods.values():
        for member in pod.workload.members:
            if (container := pod.containers.get(member.name)) and container.running:
                limits = container.created if container.sandboxed else rules.limits(pod.workload, member)
                containers[container.name] = _ideal(container, limits, rules, processes.shim.score)
    return Figures(
        NodeFigures(capacity, allocatable, rules.machine.swap if rules.settings.minor >= 33 else 0),
        dataclasses.replace(top, memory_max=_pages(top.memory_max, rules)),
        containers,
        {process.pid: process.chosen or 0 for process in processes.bystanders},
    )


def observed(api: ApiServer, cgroups: Cgroups, kubelet: Kubelet, processes: Processes) -> Figures:
    node = NodeFigures({}, {}, 0)
    if api.registered:
        status = api.node["status"]
        capacity, allocatable = (
            {name: text for name, text in status[section].items() if "/" not in name}
            for section in ("capacity", "allocatable")
        )
        node = NodeFigures(capacity, allocatable, status["nodeInfo"].get("swap", {}).get("capacity", 0))
    containers = {}
    for pod in kubelet.pods.values():
        for container in pod.containers.values():
            if container.running:
                main, *others = (processes.score(process) for process in container.processes)
                swap, high = container.read("memory.swap.max"), container.read("memory.high")
                containers[container.name] = ContainerFigures(main, swap, high, tuple(others))
    bystanders = {process.pid: processes.score(process) for process in processes.bystanders}
    fence = fence_kind(api.node) if api.registered else None
    return Figures(node, cgroups.read(), containers, bystanders, fence)


def differences(found: object, wanted: object, path: str = "") -> Iterator[str]:
    if found == wanted:
        return
    if isinstance(found, Figures | NodeFigures | ContainerFigures | Kubepods):
        for field in dataclasses.fields(found):
            yield from differences(
                getattr(found, field.name), getattr(wanted, field.name), f"{path} {field.name}"
            )
    elif isinstance(found, dict) and isinstance(wanted, dict):
        for key in found | wanted:
            yield from differences(found.get(key), wanted.get(key), f"{path} {key}")
    else:
        yield f"{path.strip()}: {found}, expected {wanted}"


def _ideal(container: SimContainer, limits: Limits, rules: Rules, runtime_score: int) -> ContainerFigures:
    def ideal(process: Process) -> int:
        if process.chosen is not None:
            return process.chosen
        # What crun leaves an exec'd process is hotplug's business only where a resize has moved the score.
        unmoved = container.created.oom_score_adj == limits.oom_score_adj
        return (
            runtime_score if unmoved and container.score(process) == runtime_score else limits.oom_score_adj
        )

    main, *others = map(ideal, container.processes)
    swap = _safe_limit(container, "memory.swap.max", _pages(limits.swap_max, rules))
    high = _safe_limit(container, "memory.high", limits.memory_high)
    return ContainerFigures(main, swap, high, tuple(others))


def _safe_limit(container: SimContainer, file: str, fresh: int | None) -> int | None:
    """A higher limit may stay where the fresh one would leave the container's peak too little room."""
    current = container.read(file)
    if fresh is None or not container.peaks[file] or (current is not None and current <= fresh):
        return fresh
    has_room = container.shows_peak(file) and fresh >= 2 * container.peaks[file] + (64 << 20)
    return fresh if has_room else current


def _pages(limit: int | None, rules: Rules) -> int | None:
    return limit and limit // rules.machine.page_size * rules.machine.page_size
