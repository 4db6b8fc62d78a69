"""One pass of the autoscaler: what size each node should have, and what each pod is told.

The demands that can grow a node are served in the order of their need: memory in use, waiting pods, enforced
minimums, and spare room. That order decides who gets the last of a host's memory. What no demand has asked
for within a resource's idle time is then given back.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.model.usage import UsageWatch
from hotplug.model.vm import Host
from hotplug.planning.autoscaling import demands, messages, skipping
from hotplug.planning.autoscaling.attempts import left_behind, picking_up, wanted_by
from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.giveback import Timers, desired_size, observe, size_due, why_one_way
from hotplug.planning.autoscaling.history import Assignment, Desired, Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.policy import Bounds
from hotplug.planning.autoscaling.sharing import AWAITING_DONORS, Donors
from hotplug.planning.autoscaling.snapshot import (
    Attempt,
    CancelShrink,
    Demand,
    Explain,
    Policy,
    Resize,
    Snapshot,
    Step,
    Store,
)
from hotplug.planning.autoscaling.totals import PoolTotal
from hotplug.planning.autoscaling.use import grow_for_use, say_which_cannot_grow
from hotplug.planning.autoscaling.waiting import WaitingPods
from hotplug.planning.autoscaling.yielding import make_room_in_pools

_STORE_GAP = 30
"""A desired size that changes with no resize is written no more often than this."""
_IN_FLUX = (skipping.BEING_RESIZED, skipping.SETTLING)
_NO_TIMERS = Timers()


@dataclass(frozen=True, kw_only=True, slots=True)
class Sizing:
    """How one node's size was decided. Without a machine, there is neither a size nor a desired one."""

    size: Size | None
    desired: Desired | None
    demands: list[Demand]
    skip_reason: str
    pools: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan:
    now: float
    steps: tuple[Step, ...]
    sizings: Mapping[str, Sizing]
    """One for each node that has a policy."""
    timers: Mapping[str, Timers]
    """For the next pass."""
    helped: int
    unhelped: int
    """These two count the waiting pods that there is or will be room for, and the others."""
    left_alone: Counter[str]
    """How many of the nodes cannot be resized now, by cause."""
    cannot_grow: Mapping[str, str]
    """The nodes that use more memory than their target and get no more, each with the cause."""
    short_hosts: frozenset[Host]
    pool_totals: Mapping[str, PoolTotal]
    is_pressing: bool
    """A pod waits for something that is about to happen, so the next change must be seen at once."""
    in_backoff: frozenset[str]
    """Hypervisors."""
    hourly_limit: int
    last_hour: int
    """How many resizes began."""


def plan(snapshot: Snapshot, policy: Policy, timers: Mapping[str, Timers]) -> Plan:
    return _Pass(snapshot, policy).run(timers)


class _Pass:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        self._snapshot, self._policy, self._now = snapshot, policy, snapshot.now
        machines = snapshot.inventory.machines
        self._infos = {node.name: NodeInfo(node, machines.get(node.name), policy) for node in snapshot.nodes}
        self._managed = [info for info in self._infos.values() if info.managed]
        for info in self._managed:
            self._count_on(info)
        self._budget = Budget(snapshot, self._managed, policy)
        for info in self._managed:
            info.skip_reason = skipping.skip_reason(info, snapshot, self._budget.in_backoff)
        for pod in snapshot.pods:
            if home := self._infos.get(pod.node):
                home.take(pod.spec)
                if pod.terminating:
                    home.note_terminating(pod, self._now)
        self._donors = Donors(snapshot, self._managed, self._budget, policy)
        self._waiting = WaitingPods(snapshot, self._infos, self._budget, self._donors, policy)
        self._sizings: dict[str, Sizing] = {}
        self._timers: dict[str, Timers] = {}

    def run(self, timers: Mapping[str, Timers]) -> Plan:
        steps: list[Step] = self._grow()
        for info in self._infos.values():
            steps += (
                self._steps(info, timers.get(info.name, _NO_TIMERS)) if info.managed else self._release(info)
            )
        awaiting = (*skipping.PASSING, AWAITING_DONORS)
        return Plan(
            now=self._now,
            steps=(*steps, *self._waiting.explanations),
            sizings=self._sizings,
            timers=self._timers,
            helped=self._waiting.helped,
            unhelped=self._waiting.total - self._waiting.helped,
            left_alone=Counter(info.skip_reason for info in self._managed if info.skip_reason),
            cannot_grow={info.name: info.cannot_grow for info in self._managed if info.cannot_grow},
            short_hosts=frozenset(self._budget.short_hosts),
            pool_totals=self._budget.totals.pools,
            is_pressing=self._waiting.answer_is_due
            or any(info.is_short_of_memory and info.blocked in awaiting for info in self._managed)
            or any(info.blocked == AWAITING_DONORS for info in self._managed),
            in_backoff=frozenset(self._budget.in_backoff),
            hourly_limit=self._budget.hourly_limit,
            last_hour=self._budget.last_hour,
        )

    def _count_on(self, info: NodeInfo) -> None:
        """Count the capacity that is on its way."""
        running = self._snapshot.running.get(info.name)
        info.attempt = attempt = running or left_behind(info)
        if not attempt or attempt.slow or skipping.obstacle(info, self._now):
            return
        if running:
            info.counted_on = self._now - attempt.since < self._policy.stuck_after
        else:
            info.counted_on = info.history.backoff_until <= self._now
        if info.counted_on and attempt.ended and not attempt.grows:
            info.counted_on = False  # its room is gone, or else is back and about to be seen
        elif info.counted_on:
            info.size = info.base = attempt.to if attempt.grows else attempt.start
            info.offered_cpu, info.offered_memory = attempt.cpu, attempt.memory

    def _grow(self) -> list[Step]:
        sized = [info for info in self._managed if info.machine]
        for info in sized:
            info.demands += (
                demands.of_requests(info, self._policy.headroom_percent),
                demands.of_minimum(info),
                *demands.of_peak_use(info, self._policy),
            )
        self._waiting.freeze_preemptions()
        steps: list[Step] = list(grow_for_use(self._snapshot, self._managed, self._budget, self._donors))
        self._waiting.grow()
        self._waiting.explain_refusals(make_room_in_pools(sized, self._budget, self._donors))
        steps += say_which_cannot_grow(self._managed)
        for ahead in (demands.of_floors, demands.of_spare):
            for info in sized:
                for demand in ahead(info):
                    demands.grow_ahead(info, demand, self._budget)
        return steps

    def _steps(self, info: NodeInfo, timers: Timers) -> Iterator[Step]:
        yield from self._problems(info)
        for pod in info.put_off_unaffordable():
            info.blocked = AWAITING_DONORS
            yield Explain(pod, messages.awaits_donors(info.name))
        timers = observe(timers, info, self._now)
        desired = desired_size(info, timers) if info.machine and not info.policy.obstacle else None
        self._sizings[info.name] = Sizing(
            size=info.machine.size if info.machine else None,
            desired=desired,
            demands=info.demands,
            skip_reason=info.skip_reason,
            pools=tuple(each.pool for each in info.policy.pools),
        )
        for step in self._resize(info, desired):
            timers = timers.without(step.attempt) if isinstance(step, Resize) else timers
            yield step
        _record_assignment(info)
        if desired and self._record(info, desired, timers):
            timers = timers._replace(stored_at=self._now)
        self._timers[info.name] = timers
        yield from _store(info)

    def _release(self, info: NodeInfo) -> Iterator[Step]:
        """A node that has lost its policy has no desired size, and its daemon need not watch its use."""
        if (running := self._snapshot.running.get(info.name)) and not (running.grows or running.ended):
            yield CancelShrink(info.name, "the node is no longer autoscaled")
        if info.history.desired or info.history.watch or info.history.assignment:
            info.history = structs.replace(
                info.history, assignment=None, desired=None, watch=None, cannot_grow=""
            )
            yield from _store(info)

    def _problems(self, info: NodeInfo) -> Iterator[Explain]:
        if info.policy.problem:
            yield Explain(info.name, info.policy.problem)
        elif problem := self._snapshot.inventory.problems.get(info.name):
            yield Explain(info.name, messages.no_machine(problem))
        elif info.scaling.error:
            describe = messages.unreadable if info.scaling.unreadable else messages.bad_annotation
            yield Explain(info.name, describe(info.scaling.error))

    def _record(self, info: NodeInfo, desired: Desired, timers: Timers) -> bool:
        """Put into the history what the daemon and `status` read there. Gives whether the size is new."""
        history, watch = info.history, None
        if info.policy.memory.most:
            window = history.memory.idle_time(info.shrink_after)
            watch = UsageWatch(target_percent=info.target_utilization)
            watch = structs.replace(watch, window=window) if window < math.inf else watch
        first = history.first or (None if info.skip_reason else info.base)
        if (watch, first) != (history.watch, history.first):
            info.history = structs.replace(history, watch=watch, first=first)
        # While a resize runs, the size that it was begun for stands.
        if desired == history.desired or (info.attempt and not info.grows) or info.skip_reason in _IN_FLUX:
            return False
        if info.history == info.scaling.history and self._now - timers.stored_at < _STORE_GAP:
            return False
        info.history = structs.replace(info.history, desired=desired)
        return True

    def _resize(self, info: NodeInfo, desired: Desired | None) -> Iterator[Step]:
        if info.attempt and info.name in self._snapshot.running:
            yield from self._carry_on(info, info.attempt)
        elif info.attempt and not info.is_urgent:
            yield from self._pick_up(info, info.attempt)
        elif info.donates_to:
            assert info.base
            info.history = info.history.donation_begun(info.base, self._now)
            yield self._shrink(info)
        elif info.grows:
            assert info.base
            assert info.size
            info.history = info.history.growth_begun(info.base, info.size, self._now, info.shrink_after)
            yield self._growth(info, info.base)
        elif desired and (size := self._shrink_due(info, desired)):
            assert info.base
            self._budget.note(info, size)
            info.grow(size)
            info.history = info.history.shrink_begun(info.base, size, self._now)
            yield self._shrink(info)

    def _carry_on(self, info: NodeInfo, attempt: Attempt) -> Iterator[Step]:
        if attempt.grows and info.grows:
            yield self._growth(info, attempt.start)
        elif attempt.grows and attempt.slow:
            pods = info.history.grown_for
            # Once its pods have gone elsewhere, it need not grow.
            if pods and self._waiting.unplaced.isdisjoint(pods) and not attempt.urgent:
                info.history = structs.replace(info.history, grown_for=())
                cpu, memory = info.offered_cpu, info.offered_memory
                nothing = replace(attempt, to=attempt.start, cpu=cpu, memory=memory)
                yield Resize(info.name, nothing, wanted_by(nothing))
        elif attempt.grows and info.counted_on:
            yield from (
                Explain(pod, messages.growing(info.name, attempt)) for pod in info.placed if not pod.node
            )
        elif info.shrinking and (arrivals := self._arrivals(info)):
            cpu, memory = info.offered_at(attempt.to)
            if info.cpu > cpu or info.memory > memory:
                yield CancelShrink(info.name, f"pod {arrivals[0].label} needs the room")

    def _pick_up(self, info: NodeInfo, attempt: Attempt) -> Iterator[Step]:
        """A record alone plugs nothing. The growth is carried on only if pods still wait for it."""
        if not (info.counted_on and info.machine):
            return
        if attempt.grows and (info.placed or info.awaited):
            yield replace(self._growth(info, attempt.start), resumed=True)
        else:
            yield picking_up(info, attempt, self._now)

    def _arrivals(self, info: NodeInfo) -> list[Pod]:
        """A pod that has waited beside this room for as long as it was idle is not going to use it."""
        idle_since = (info.attempt.since if info.attempt else self._now) - info.shrink_after
        return [pod for pod in info.placed if pod.since + 1 > idle_since]  # its time has whole seconds

    def _growth(self, info: NodeInfo, start: Size) -> Resize:
        assert info.size
        assert info.base
        history, running = info.history, self._snapshot.running.get(info.name)
        attempt = Attempt(
            start=start,
            to=info.size,
            since=self._now,
            cpu=info.offered_cpu,
            memory=info.offered_memory,
            urgent=info.is_urgent or bool(running and running.urgent),
        )
        pods = tuple(pod for pod in info.placed if pod.uid not in self._waiting.not_for_size)
        grown_for = (*history.grown_for, *(pod.uid for pod in pods if not pod.node))
        why = "" if history.warned else why_one_way(info, info.size)
        info.history = structs.replace(
            history, grown_for=tuple(dict.fromkeys(grown_for)), warned=history.warned or bool(why)
        )
        events = [messages.one_way(why)] if why else []
        if info.is_urgent and info.scaling.usage:
            events.append(messages.growing_for_use(info.scaling.usage, info.size))
        base = info.base
        causes = [d.name for d in info.demands if d.grows and (d.cpus > base.cpus or d.memory > base.memory)]
        if causes and not (pods or info.is_urgent):
            events.append(messages.growing_ahead(attempt, info.policy.pool, causes))
        return Resize(info.name, attempt, wanted_by(attempt), pods, tuple(events), causes=tuple(causes))

    def _shrink_due(self, info: NodeInfo, desired: Desired) -> Size | None:
        is_about_to_grow = info.is_short_of_memory and not info.cannot_grow
        if info.skip_reason or info.history.grown_for or is_about_to_grow or not info.machine:
            return None
        if info.history.backoff_until > self._now:
            return None
        if info.name in self._snapshot.inventory.unconfirmed:  # the machine that was found may be a clone
            return None
        size = size_due(info, desired, self._now)
        if not size or self._arrivals(info) or info.blocked == AWAITING_DONORS:
            return None
        return size if self._budget.may_shrink(info.machine.hypervisor) else None

    def _shrink(self, info: NodeInfo) -> Resize:
        assert info.base
        assert info.size
        cpu, memory = info.offered_at(info.base)
        attempt = Attempt(start=info.base, to=info.size, since=self._now, cpu=cpu, memory=memory)
        describe = messages.yielding if info.yields_to_pool else messages.donating
        events = (describe(attempt, info.donates_to),) if info.donates_to else ()
        return Resize(info.name, attempt, wanted_by(attempt), events=events, donates_to=info.donates_to)


def _record_assignment(info: NodeInfo) -> None:
    policy, history = info.policy, info.history
    is_passing = info.skip_reason in skipping.PASSING
    assignment = Assignment(
        pools=tuple(each.pool for each in policy.pools),
        min_cpus=_least(policy.cpus, [each.cpus for each in policy.floors]),
        max_cpus=policy.cpus.most,
        min_memory=_least(policy.memory, [each.memory for each in policy.floors]),
        max_memory=policy.memory.most,
        spare_cpu=policy.spare_cpu,
        spare_memory=policy.spare_memory,
        left_alone=skipping.lasting_reason(info),
    )
    # A node that has only just been met is about to get its desired size, and one write will do for both.
    if assignment != history.assignment and (history.assignment or info.machine or not is_passing):
        is_undecided = policy.obstacle or not (info.machine or is_passing)
        desired = None if is_undecided else history.desired
        info.history = structs.replace(history, assignment=assignment, desired=desired)


def _least(bounds: Bounds, floors: list[int]) -> int | None:
    return min(max([bounds.least or 0, *floors]), bounds.most or 0) or None


def _store(info: NodeInfo) -> Iterator[Store]:
    # With an error the stored history was not read, and may be a newer release's.
    if info.history != info.scaling.history and not info.scaling.error:
        yield Store(info.name, structs.replace(info.history, serial=info.scaling.history.serial + 1))
