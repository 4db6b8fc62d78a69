"""What `hotplug autoscale --dry-run` prints. The dataclasses' field names are JSON keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hotplug.cli.render import dump, say, table
from hotplug.model.node import MAX_CPUS, MAX_MEMORY
from hotplug.model.text import counted, human_bytes, some
from hotplug.model.vm import VmSize
from hotplug.planning.autoscaling.history import Goal, Size
from hotplug.planning.autoscaling.messages import as_state
from hotplug.planning.autoscaling.plan import Plan, Sizing
from hotplug.planning.autoscaling.snapshot import Explain, Resize


@dataclass(frozen=True, kw_only=True, slots=True)
class _Demand:
    name: str
    cpus: int | None
    memory_bytes: int | None
    can_grow: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class _Desired:
    amount: int
    decided_by: str
    shrinks_in_seconds: int | None


@dataclass(frozen=True, kw_only=True, slots=True)
class _Resize:
    action: Literal["grow", "shrink", "pick up"]
    to: VmSize
    pods: list[str]
    for_node: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class _Node:
    node: str
    pools: list[str]
    size: VmSize | None
    demands: list[_Demand]
    desired_cpus: _Desired | None
    desired_memory_bytes: _Desired | None
    resize: _Resize | None
    blocked: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class _Event:
    kind: Literal["Node", "Pod"]
    name: str
    reason: str
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class _Report:
    nodes: list[_Node]
    events: list[_Event]


def show_plan(plan: Plan, *, json: bool) -> None:
    resizes = {step.node: step for step in plan.steps if isinstance(step, Resize)}
    nodes = [_node(name, plan.sizings[name], resizes.get(name), plan.now) for name in sorted(plan.sizings)]
    report = _Report(nodes=nodes, events=list(_events(plan)))
    if json:
        dump(report)
        return
    for node in nodes:
        say(_headline(node, resizes.get(node.node)))
        if node.demands:
            table(_rows(node), header=("DEMAND", "CPUS", "MEMORY", "DECIDES"), right=(1, 2), indent=2)
    for event in report.events:
        say(f"{event.name}: {event.message}")
    if not nodes:
        say(f"No node is in a ResizePool, or has a {MAX_CPUS} or {MAX_MEMORY} annotation.")
    say(f"{counted(len(nodes), 'autoscaled node')}, {counted(len(resizes), 'resize')}. Nothing was changed.")


def _node(name: str, sizing: Sizing, step: Resize | None, now: float) -> _Node:
    def desired(goal: Goal) -> _Desired:
        seconds = None if goal.shrink_at is None else round(goal.shrink_at - now)
        return _Desired(amount=goal.amount, decided_by=goal.demand, shrinks_in_seconds=seconds)

    demands = [
        _Demand(
            name=each.name,
            cpus=each.cpus if each.cpus > 0 else None,
            memory_bytes=each.memory if each.memory > 0 else None,
            can_grow=each.grows,
        )
        for each in sizing.demands
    ]
    return _Node(
        node=name,
        pools=list(sizing.pools),
        size=_vm_size(sizing.size) if sizing.size else None,
        demands=demands,
        desired_cpus=desired(sizing.desired.cpus) if sizing.desired else None,
        desired_memory_bytes=desired(sizing.desired.memory) if sizing.desired else None,
        resize=_resize(step) if step else None,
        blocked=(sizing.desired and sizing.desired.blocked) or (None if step else sizing.skip_reason) or None,
    )


def _resize(step: Resize) -> _Resize:
    return _Resize(
        action="pick up" if step.resumed else "grow" if step.attempt.grows else "shrink",
        to=_vm_size(step.attempt.to),
        pods=[pod.label for pod in step.pods],
        for_node=step.donates_to or None,
    )


def _vm_size(size: Size) -> VmSize:
    return VmSize(cpus=size.cpus, memory_bytes=size.memory)


def _events(plan: Plan) -> Iterator[_Event]:
    for step in plan.steps:
        if isinstance(step, Resize):
            for event in (each for each in step.events if each.warning):
                yield _Event(kind="Node", name=step.node, reason=event.reason, message=event.message)
        elif isinstance(step, Explain):
            subject, event = step.subject, step.event
            if isinstance(subject, str):
                yield _Event(kind="Node", name=subject, reason=event.reason, message=event.message)
            else:
                yield _Event(kind="Pod", name=subject.label, reason=event.reason, message=event.message)


def _headline(node: _Node, step: Resize | None) -> str:
    if step:
        move = f"from {step.attempt.start} to {step.attempt.to}"
        if step.resumed:
            return f"{node.node} is being resized {move}."
        if step.donates_to:
            return f"{node.node} would shrink {move} at once, so that {step.donates_to} can grow."
        causes = some([pod.label for pod in step.pods] or list(step.causes))
        limit = f" It gets no more, as it is {as_state(node.blocked)}." if node.blocked else ""
        return f"{node.node} would grow {move}, for {causes}.{limit}"
    size = f" at {node.size}" if node.size else " as it is"
    if node.blocked:
        return f"{node.node} would stay{size}: it is {as_state(node.blocked)}."
    cpus, memory, falls = node.desired_cpus, node.desired_memory_bytes, []
    if cpus and cpus.shrinks_in_seconds is not None:
        falls.append(f"to {counted(cpus.amount, 'CPU')} after {cpus.shrinks_in_seconds / 60:.3g} min")
    if memory and memory.shrinks_in_seconds is not None:
        falls.append(f"to {human_bytes(memory.amount)} after {memory.shrinks_in_seconds / 60:.3g} min")
    if falls:
        return f"{node.node} would shrink from {node.size} {', and '.join(falls)}, if its demands stay so."
    return f"{node.node} would stay{size}."


def _rows(node: _Node) -> Iterator[tuple[str, str, str, str]]:
    goals = {"CPUs": node.desired_cpus, "memory": node.desired_memory_bytes}
    for each in node.demands:
        decides = " and ".join(name for name, goal in goals.items() if goal and goal.decided_by == each.name)
        memory = human_bytes(each.memory_bytes) if each.memory_bytes else "-"
        yield each.name, str(each.cpus or "-"), memory, decides
