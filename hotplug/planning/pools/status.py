"""Each pool's status, from a pass's snapshot and plan. An unchanged pool gets the status that it has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from msgspec import structs

from hotplug.model.pool import Pool, PoolCondition, PoolSpec, PoolStatus, Total
from hotplug.model.quantity import MIB, format_binary
from hotplug.model.text import counted, human_bytes, printable, some
from hotplug.planning.autoscaling import skipping
from hotplug.planning.autoscaling.demands import SPARE
from hotplug.planning.autoscaling.nodes import ClusterNode
from hotplug.planning.autoscaling.plan import Plan
from hotplug.planning.autoscaling.snapshot import Snapshot
from hotplug.planning.autoscaling.totals import PoolTotal, cpu_limit, memory_limit
from hotplug.planning.pools.membership import IN_SEVERAL, MINIMUM, SCHEDULE
from hotplug.planning.pools.schedules import Window, local_time, schedule_problems, window_at

READY, PROVISIONED, LIMIT_REACHED, SCHEDULE_ACTIVE = "Ready", "Provisioned", "LimitReached", "ScheduleActive"
_GROWING = "growing"
_LONGEST_MESSAGE = 1000


@dataclass(frozen=True, kw_only=True, slots=True)
class PoolReport:
    pool: Pool
    status: PoolStatus
    memory: int
    """The total, in bytes."""


def report_pools(pools: Sequence[Pool], snapshot: Snapshot, plan: Plan) -> list[PoolReport]:
    members = defaultdict(list)
    for node in snapshot.nodes:
        for each in node.policy.pools if node.policy else ():
            members[each.pool].append(node)
    return [_report(pool, members[pool.name], snapshot, plan) for pool in pools]


def _report(pool: Pool, nodes: list[ClusterNode], snapshot: Snapshot, plan: Plan) -> PoolReport:
    total, left_alone = plan.pool_totals.get(pool.name, PoolTotal()), defaultdict(list)
    for node in nodes:
        if cause := _lasting_cause(node, plan):
            left_alone[cause].append(node.name)
    conditions = [_ready(pool, nodes, left_alone, snapshot.now)]
    if spec := pool.spec:
        conditions += (
            _provisioned(pool, nodes, snapshot, plan),
            _limit_reached(pool.name, spec, total),
            *_schedule_active(spec, snapshot.now),
        )
    status = PoolStatus(
        observed_generation=pool.generation,
        nodes=len(nodes),
        resizable_nodes=len(nodes) - sum(map(len, left_alone.values())),
        total=Total(cpus=total.cpus, memory=format_binary(round(total.memory / MIB) * MIB)),
        conditions=tuple(_stamped(each, pool, snapshot.now) for each in conditions),
    )
    return PoolReport(pool=pool, status=status, memory=total.memory)


def _lasting_cause(node: ClusterNode, plan: Plan) -> str:
    """A machine is asked about again after each change. Only the first time does that count."""
    cause = plan.sizings[node.name].skip_reason
    is_new = cause == skipping.BEING_FOUND and not node.scaling.history.first
    return cause if is_new or cause not in skipping.PASSING else ""


def _condition(kind: str, holds: bool | None, reason: str, message: str) -> PoolCondition:
    status: Literal["True", "False", "Unknown"] = "Unknown" if holds is None else "True" if holds else "False"
    return PoolCondition(
        type=kind, status=status, reason=reason, message=printable(message, _LONGEST_MESSAGE)
    )


def _previous(pool: Pool, kind: str) -> PoolCondition | None:
    return next((each for each in pool.status.conditions if each.type == kind), None)


def _stamped(condition: PoolCondition, pool: Pool, now: float) -> PoolCondition:
    old = _previous(pool, condition.type)
    if old and old.status == condition.status:
        since = old.last_transition_time
    else:
        since = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return structs.replace(condition, observed_generation=pool.generation, last_transition_time=since)


def _listed(by_cause: Mapping[str, list[str]]) -> str:
    return "; ".join(
        f"{counted(len(names), 'node')} {cause} ({some(sorted(names), 3)})"
        for cause, names in sorted(by_cause.items())
    )


def _ready(
    pool: Pool, nodes: list[ClusterNode], left_alone: Mapping[str, list[str]], now: float
) -> PoolCondition:
    if not pool.spec:
        return _condition(READY, False, "InvalidSpec", f"{pool.error} Until then its nodes are left alone.")
    if shared := left_alone.get(IN_SEVERAL):
        others = {each.pool for node in nodes if node.policy for each in node.policy.pools} - {pool.name}
        message = (
            f"Left alone, as also in {some(sorted(others))}: {some(sorted(shared))}. "
            "Change the labels or the selectors, so that each node is in one pool."
        )
        return _condition(READY, False, "PoolsOverlap", message)
    if problems := schedule_problems(pool.spec, now):
        return _condition(READY, False, "InvalidSchedule", f"{problems[0]} The rest of the pool is in force.")
    if not nodes:
        return _condition(READY, False, "NoNodes", "No Node has the labels that nodeSelector asks for.")
    if not left_alone:
        return _condition(READY, True, "AllNodesResizable", "Every node can be resized.")
    message = f"Left alone: {_listed(left_alone)}."
    if sum(map(len, left_alone.values())) < len(nodes):
        return _condition(READY, True, "SomeNodesLeftAlone", message)
    return _condition(READY, False, "NoNodeResizable", message)


def _provisioned(pool: Pool, nodes: list[ClusterNode], snapshot: Snapshot, plan: Plan) -> PoolCondition:
    """Whether each node has its minimum and its spare room."""
    lacking: dict[str, dict[str, list[str]]] = {MINIMUM: defaultdict(list), SPARE: defaultdict(list)}
    unknown = defaultdict(list)
    for node in nodes:
        sizing, attempt = plan.sizings[node.name], snapshot.running.get(node.name)
        # A machine has its new size some moments before pods can use that.
        size = attempt.start if attempt and attempt.grows else sizing.size
        if not (size and sizing.desired) or (node.policy and node.policy.obstacle):
            unknown[sizing.skip_reason].append(node.name)
            continue
        short = {each.name for each in sizing.demands if each.cpus > size.cpus or each.memory > size.memory}
        if short & {MINIMUM, SCHEDULE, SPARE}:
            cause = "" if sizing.desired.blocked in skipping.PASSING else sizing.desired.blocked
            lacking[MINIMUM if short & {MINIMUM, SCHEDULE} else SPARE][cause or _GROWING].append(node.name)
    if lacking[MINIMUM]:
        return _condition(
            PROVISIONED, False, "BelowMinimum", f"Below the minimum: {_listed(lacking[MINIMUM])}."
        )
    if lacking[SPARE]:
        return _condition(
            PROVISIONED, False, "SpareRoomShort", f"Short of spare room: {_listed(lacking[SPARE])}."
        )
    if not unknown:
        message = "Each node has its minimum, and as much of its spare room as its maximum allows."
        return _condition(PROVISIONED, True, "Provisioned", message)
    old, is_same_pool = _previous(pool, PROVISIONED), pool.status.nodes == len(nodes)
    if (
        old
        and old.observed_generation == pool.generation
        and is_same_pool
        and set(unknown) <= set(skipping.PASSING)
    ):
        return old
    return _condition(PROVISIONED, None, "SizeUnknown", f"Cannot tell for {_listed(unknown)}.")


def _limit_reached(name: str, spec: PoolSpec, total: PoolTotal) -> PoolCondition:
    cpus, memory, facts, reached = spec.limits.cpus, spec.limits.memory, [], []
    if cpus:
        facts.append(f"{total.cpus} of {counted(cpus, 'CPU')}")
        if total.cpus >= cpus or cpu_limit(name) in total.refused:
            reached.append("cpus")
    if memory:
        facts.append(f"{human_bytes(total.memory)} of {human_bytes(memory)}")
        if total.memory >= memory or memory_limit(name) in total.refused:
            reached.append("memory")
    if not facts:
        return _condition(LIMIT_REACHED, False, "NoLimits", "The pool has no limits.")
    message = f"The pool has {' and '.join(facts)}."
    if not reached:
        return _condition(LIMIT_REACHED, False, "WithinLimits", message)
    if total.refused:
        message += (
            f" Growth is held back. To allow it, raise {' or '.join(f'limits.{each}' for each in reached)}."
        )
    return _condition(LIMIT_REACHED, True, "CPULimit" if reached[0] == "cpus" else "MemoryLimit", message)


def _schedule_active(spec: PoolSpec, now: float) -> Iterator[PoolCondition]:
    windows = [(found, each) for each in spec.schedules if isinstance(found := window_at(each, now), Window)]
    if active := [(window, each) for window, each in windows if window.start <= now]:
        listed = "; ".join(f"{each}, until {local_time(each, window.end)}" for window, each in active)
        yield _condition(SCHEDULE_ACTIVE, True, "InSchedule", f"In force: {listed}.")
    elif windows:
        window, schedule = min(windows, key=lambda each: each[0].start)
        message = f"The next is {schedule}, from {local_time(schedule, window.start)}."
        yield _condition(SCHEDULE_ACTIVE, False, "BetweenSchedules", message)
