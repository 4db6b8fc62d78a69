"""One pass of the autoscaler: which nodes grow, which give capacity back, and what each pod is told."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.model.resize import ResizeReason
from hotplug.planning.autoscaling import messages
from hotplug.planning.autoscaling.attempts import left_behind, picking_up, wanted_by
from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.giveback import Demand, observe, smaller_size, why_one_way
from hotplug.planning.autoscaling.growth import Packer, urgency
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.snapshot import (
    Attempt,
    CancelShrink,
    Explain,
    Policy,
    Resize,
    Snapshot,
    Step,
    Store,
)

_BEING_RESIZED, _BEING_FOUND = "being resized", "not yet found on a hypervisor"
_SETTLING = "at the end of a resize"
_OBSTACLES = {
    ResizeReason.NO_DAEMON: "with no hotplug daemon",
    ResizeReason.DAEMON_STARTING: "with a daemon that is starting",
    ResizeReason.DAEMON_SILENT: "with no hotplug daemon that reports",
    ResizeReason.PAUSED: "paused",
    ResizeReason.NOT_READY: "not Ready",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan:
    steps: tuple[Step, ...]
    demand: Mapping[str, Demand]
    """For the next pass."""
    helped: int
    unhelped: int
    """These two count the waiting pods that there is or will be room for, and the others."""
    left_alone: Counter[str]
    """How many of the annotated nodes cannot be resized now, by cause."""
    in_backoff: frozenset[str]
    """Hypervisors."""
    hourly_limit: int
    last_hour: int
    """How many resizes began."""


def plan(snapshot: Snapshot, policy: Policy, demand: Mapping[str, Demand]) -> Plan:
    return _Pass(snapshot, policy).run(demand)


class _Pass:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        self._snapshot, self._policy, self._now = snapshot, policy, snapshot.now
        machines = snapshot.inventory.machines
        self._infos = {node.name: NodeInfo(node, machines.get(node.name)) for node in snapshot.nodes}
        self._managed = [info for info in self._infos.values() if info.managed]
        for info in self._managed:
            self._count_on(info)
        self._budget = Budget(snapshot, self._managed, policy)
        self._explanations: list[Explain] = []
        self._helped = 0
        self._unplaced: set[str] = set()
        for info in self._managed:
            self._prepare(info)
        for pod in snapshot.pods:
            if home := self._infos.get(pod.node):
                home.take(pod.spec)
        self._waiting = sorted(
            (pod for pod in snapshot.pods if pod.waits and not pod.terminating), key=urgency
        )

    def run(self, old_demand: Mapping[str, Demand]) -> Plan:
        demand = {r.name: observe(old_demand.get(r.name), r, self._now, self._policy) for r in self._managed}
        for pod in self._waiting:
            if pod.waits == "preempting" and (info := self._infos.get(pod.node)):
                info.skip_reason = info.skip_reason or "in the middle of a preemption"
        self._grow_for_deferred([pod for pod in self._waiting if pod.waits == "deferred"])
        self._grow_for_unschedulable([pod for pod in self._waiting if pod.waits == "unschedulable"])
        steps = [step for info in self._managed for step in self._steps(info, demand[info.name])]
        return Plan(
            steps=(*steps, *self._explanations),
            demand=demand,
            helped=self._helped,
            unhelped=sum(pod.waits != "preempting" for pod in self._waiting) - self._helped,
            left_alone=Counter(info.skip_reason for info in self._managed if info.skip_reason),
            in_backoff=frozenset(self._budget.in_backoff),
            hourly_limit=self._budget.hourly_limit,
            last_hour=self._budget.last_hour,
        )

    def _count_on(self, info: NodeInfo) -> None:
        """Count the capacity that is on its way."""
        running = self._snapshot.running.get(info.name)
        info.attempt = attempt = running or left_behind(info)
        if not attempt or attempt.slow or self._obstacle(info):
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

    def _obstacle(self, info: NodeInfo) -> str:
        """Why the node is left alone, even in the middle of one of the autoscaler's own resizes."""
        reason = info.scaling.eligibility.obstacle_at(self._now)
        return _OBSTACLES[reason] if reason else info.scaling.obstacle

    def _prepare(self, info: NodeInfo) -> None:
        scaling, problem = info.scaling, self._snapshot.inventory.problems.get(info.name)
        if problem:
            self._explanations.append(Explain(info.name, messages.no_machine(problem)))
        elif scaling.error:
            describe = messages.unreadable if scaling.unreadable else messages.bad_annotation
            self._explanations.append(Explain(info.name, describe(scaling.error)))
        info.skip_reason = self._obstacle(info) or self._skip_reason(info, problem)

    def _skip_reason(self, info: NodeInfo, problem: str | None) -> str:
        scaling, attempt = info.scaling, info.attempt
        if attempt and attempt.slow:
            return "slow to answer"
        if attempt and attempt.ended and info.history.backoff_until <= self._now:
            return _SETTLING
        if attempt and info.counted_on and info.machine and not attempt.ended:
            return ""  # a growth takes a larger target, and a shrink can be cancelled
        if info.history.backoff_until > self._now:
            return "in backoff after a failed resize"
        if attempt or scaling.moving or (scaling.resize and scaling.resize.is_held(self._now)):
            return _BEING_RESIZED
        if not info.machine:
            return "not found on any hypervisor" if problem else _BEING_FOUND
        if info.machine.hypervisor in self._snapshot.inventory.unreachable_hypervisors:
            return "on a hypervisor that cannot be reached"
        return "on a hypervisor in backoff" if info.machine.hypervisor in self._budget.in_backoff else ""

    def _grow_for_deferred(self, pods: list[Pod]) -> None:
        """The scheduler has counted these resizes in already. The kubelet grants them one by one."""
        bound = [(pod, self._infos[pod.node]) for pod in pods if pod.node in self._infos]
        refused = []
        for pod, info in bound:
            info.cpu, info.memory = info.cpu - pod.deferred[0], info.memory - pod.deferred[1]
        for pod, info in bound:
            if any(lacking := info.lacks(*pod.deferred)):
                size = info.size_with(*lacking)
                if isinstance(size, str) or (cause := self._budget.obstacle(info, size)):
                    if info.managed:
                        event = messages.no_node(Counter([size if isinstance(size, str) else cause]))
                        self._explanations.append(Explain(pod, event))
                    refused.append((pod, info))
                    continue
                self._budget.note(info, size)
                info.grow(size)
            info.cpu, info.memory = info.cpu + pod.deferred[0], info.memory + pod.deferred[1]
            info.placed.append(pod)
            self._helped += 1
        for pod, info in refused:
            info.cpu, info.memory = info.cpu + pod.deferred[0], info.memory + pod.deferred[1]

    def _grow_for_unschedulable(self, pods: list[Pod]) -> None:
        self._forget_all_but({pod.uid for pod in pods})
        if not pods:
            return
        packer = Packer(self._snapshot, self._infos, self._budget)
        passed_over = {uid: info for info in self._managed for uid in info.history.passed_over}
        # A pod that has moved on from a slow node is promised to the one that it has moved to.
        in_order = sorted(self._managed, key=lambda info: not (info.attempt and info.attempt.slow))
        promised = {uid: info for info in in_order for uid in info.history.grown_for}
        rest, in_vain = [], [(pod, passed_over[pod.uid]) for pod in pods if pod.uid in passed_over]
        # First those that a node has grown for, so that no other packing gives them a second one.
        for pod in pods:
            if info := passed_over.get(pod.uid):
                self._explanations.append(Explain(pod, messages.passed_over(info.name)))
            elif pod.could_be_lost:
                self._explanations.append(Explain(pod, messages.TOLERATES_FENCE))
            elif pod.spec.has_resource_claims:
                self._explanations.append(Explain(pod, messages.HAS_RESOURCE_CLAIMS))
            elif self._snapshot.storage.placements(pod) is None:
                self._explanations.append(Explain(pod, messages.WAITS_FOR_VOLUME))
            elif (info := promised.get(pod.uid)) and packer.fits(pod, info):
                packer.put(pod, info)
                self._keep_promise(pod, info)
            else:
                rest.append(pod)
        for pod in rest:
            if info := next((info for other, info in in_vain if pod.is_like(other)), None):
                self._explanations.append(Explain(pod, messages.passed_over(info.name)))
            else:
                self._place(pod, packer, promised.get(pod.uid))

    def _forget_all_but(self, uids: set[str]) -> None:
        for info in self._managed:
            history = info.history
            if not info.attempt and not uids.issuperset(history.grown_for + history.passed_over):
                info.history = structs.replace(
                    history,
                    grown_for=tuple(filter(uids.__contains__, history.grown_for)),
                    passed_over=tuple(filter(uids.__contains__, history.passed_over)),
                )

    def _keep_promise(self, pod: Pod, info: NodeInfo) -> None:
        """The scheduler has the last word on a pod whose room stands empty."""
        history, record = info.history, info.scaling.resize
        ended = max(history.ended, record.status.renewed if record else 0, *history.recent)
        waited = self._now - ended > self._policy.scheduler_grace
        if waited and not (info.attempt or info.scaling.fenced or self._obstacle(info)):
            others = tuple(uid for uid in history.grown_for if uid != pod.uid)
            info.history = structs.replace(
                history, grown_for=others, passed_over=(*history.passed_over, pod.uid)
            )
            self._explanations.append(Explain(pod, messages.passed_over(info.name)))
        else:
            info.awaited = True
            self._helped += 1

    def _place(self, pod: Pod, packer: Packer, earlier: NodeInfo | None) -> None:
        if earlier and not earlier.attempt:
            others = tuple(uid for uid in earlier.history.grown_for if uid != pod.uid)
            earlier.history = structs.replace(earlier.history, grown_for=others)
        info = packer.place(pod)
        if not isinstance(info, NodeInfo):
            self._unplaced.add(pod.uid)
            if not (info[_BEING_FOUND] or info[_SETTLING]):  # the answer is due at any moment
                self._explanations.append(Explain(pod, messages.no_node(info)))
            return
        if not (info.attempt or info.grows) and self._now - pod.since > self._policy.scheduler_grace:
            self._explanations.append(Explain(pod, messages.has_room(info.name)))
            return
        self._helped += 1

    def _steps(self, info: NodeInfo, demand: Demand) -> Iterator[Step]:
        if info.attempt and info.name in self._snapshot.running:
            yield from self._carry_on(info, info.attempt)
        elif info.attempt:
            yield from self._pick_up(info, info.attempt)
        elif info.grows:
            assert info.base
            info.history = info.history.growth_begun(info.base, self._now, self._policy.shrink_after)
            yield self._growth(info, info.base)
        elif size := self._shrink_due(info, demand):
            yield self._shrink(info, size)
        elif info.base and not (info.history.first or info.skip_reason):
            info.history = structs.replace(info.history, first=info.base)
        if info.history != info.scaling.history:
            yield Store(info.name, structs.replace(info.history, serial=info.scaling.history.serial + 1))

    def _carry_on(self, info: NodeInfo, attempt: Attempt) -> Iterator[Step]:
        if attempt.grows and attempt.slow:
            pods = info.history.grown_for
            if pods and self._unplaced.isdisjoint(pods):  # they have gone elsewhere, so it need not grow
                info.history = structs.replace(info.history, grown_for=())
                cpu, memory = info.offered_cpu, info.offered_memory
                nothing = replace(attempt, to=attempt.start, cpu=cpu, memory=memory)
                yield Resize(info.name, nothing, wanted_by(nothing))
        elif attempt.grows and info.grows:
            yield self._growth(info, attempt.start)
        elif attempt.grows and info.counted_on:
            yield from (
                Explain(pod, messages.growing(info.name, attempt)) for pod in info.placed if not pod.node
            )
        elif info.shrinking and (arrivals := self._arrivals(info)):
            cpu, memory = info.offered_at(attempt.to)
            if info.cpu > cpu or info.memory > memory:
                yield CancelShrink(info.name, arrivals[0])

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
        idle_since = (info.attempt.since if info.attempt else self._now) - self._policy.shrink_after
        return [pod for pod in info.placed if pod.since >= int(idle_since)]

    def _growth(self, info: NodeInfo, start: Size) -> Resize:
        assert info.size
        attempt, history = self._attempt(info, start, info.size), info.history
        grown_for = (*history.grown_for, *(pod.uid for pod in info.placed if not pod.node))
        why = "" if history.warned else why_one_way(info, info.size)
        info.history = structs.replace(
            history, grown_for=tuple(dict.fromkeys(grown_for)), warned=history.warned or bool(why)
        )
        warning = messages.one_way(why) if why else None
        return Resize(info.name, attempt, wanted_by(attempt), tuple(info.placed), warning)

    def _shrink_due(self, info: NodeInfo, demand: Demand) -> Size | None:
        if info.skip_reason or info.history.grown_for or self._arrivals(info) or not info.machine:
            return None
        if info.name in self._snapshot.inventory.unconfirmed:  # the machine that was found may be a clone
            return None
        size = smaller_size(demand, info, self._now, self._policy)
        return size if size and self._budget.may_shrink(info.machine.hypervisor) else None

    def _shrink(self, info: NodeInfo, size: Size) -> Resize:
        assert info.size
        self._budget.note(info, size)
        info.history = info.history.shrink_begun(info.size, self._now)
        attempt = self._attempt(info, info.size, size)
        return Resize(info.name, attempt, wanted_by(attempt))

    def _attempt(self, info: NodeInfo, start: Size, to: Size) -> Attempt:
        return Attempt(start=start, to=to, since=self._now, cpu=info.offered_cpu, memory=info.offered_memory)
