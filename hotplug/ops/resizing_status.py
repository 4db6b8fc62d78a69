"""What `status` shows of a node's resize, and of the autoscaler's last word on it. Fields are JSON keys.

Both are read from the Node, so they need no right to pools and no hypervisor.
"""

from dataclasses import dataclass

from hotplug.cluster.nodes import timestamp
from hotplug.model.node import Node
from hotplug.model.preview import Amounts
from hotplug.model.resize import readable_record
from hotplug.planning.autoscaling.history import Assignment, Goal, History
from hotplug.planning.autoscaling.nodes import Scaling, summarize

UNSEEN = "not yet seen by an autoscaler"
_LATEST = 1e11


@dataclass(frozen=True, kw_only=True, slots=True)
class ResizeState:
    """The running resize, or else the last."""

    phase: str
    by: str
    under_way: bool
    abandoned: bool
    """Its process has stopped without ending it."""
    target: Amounts | None
    reason: str | None
    cause: str | None
    updated: str


@dataclass(frozen=True, kw_only=True, slots=True)
class DesiredAmount:
    amount: int
    decided_by: str
    shrink_at: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Backoff:
    until: str
    failures: int
    reason: str
    cause: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Autoscaling:
    pools: tuple[str, ...]
    """With none, its annotations give the range. With several, it is left alone."""
    min: Amounts
    max: Amounts
    spare_millicores: int
    spare_memory_bytes: int
    desired_cpus: DesiredAmount | None
    desired_memory_bytes: DesiredAmount | None
    blocked: str | None
    error: str | None
    """What is wrong with its annotations."""
    backoff: Backoff | None


def resize_state(node: Node, now: float) -> ResizeState | None:
    if not ((record := readable_record(node)) and record.status.phase):
        return None
    spec, status = record.spec, record.status
    return ResizeState(
        phase=status.phase,
        by=spec.by,
        under_way=record.is_held(now),
        abandoned=bool(spec.holder) and not record.is_held(now),
        target=Amounts(spec.target.cpus, spec.target.memory_bytes) if spec.target else None,
        reason=status.reason or None,
        cause=status.cause or None,
        updated=timestamp(status.renewed),
    )


def autoscaling(node: Node, now: float) -> Autoscaling | None:
    seen = summarize(node, {})
    scaling, history = seen.scaling, seen.scaling.history
    if not (history.assignment or seen.policy):
        return None
    asked, desired = history.assignment or _annotated(scaling), history.desired
    return Autoscaling(
        pools=asked.pools,
        min=Amounts(asked.min_cpus, asked.min_memory),
        max=Amounts(asked.max_cpus, asked.max_memory),
        spare_millicores=asked.spare_cpu,
        spare_memory_bytes=asked.spare_memory,
        desired_cpus=_desired(desired.cpus) if desired else None,
        desired_memory_bytes=_desired(desired.memory) if desired else None,
        blocked=asked.left_alone or (desired and desired.blocked) or None,
        error=scaling.error or None,
        backoff=_backoff(history, now),
    )


def _annotated(scaling: Scaling) -> Assignment:
    return Assignment(
        min_cpus=scaling.cpus.least,
        max_cpus=scaling.cpus.most,
        min_memory=scaling.memory.least,
        max_memory=scaling.memory.most,
        left_alone=scaling.obstacle if scaling.error else UNSEEN,
    )


def _desired(goal: Goal) -> DesiredAmount:
    due = None if goal.shrink_at is None else timestamp(goal.shrink_at)
    return DesiredAmount(amount=goal.amount, decided_by=goal.demand, shrink_at=due)


def _backoff(history: History, now: float) -> Backoff | None:
    if not (history.failures and now < history.backoff_until < _LATEST):
        return None
    until = timestamp(history.backoff_until)
    return Backoff(until=until, failures=history.failures, reason=history.reason, cause=history.cause)
