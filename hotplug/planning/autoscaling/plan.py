"""One pass of the autoscaler: which nodes grow, which give capacity back, and what each pod is told."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from hotplug.model.resize import Wanted
from hotplug.planning.autoscaling import messages
from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.giveback import Demand, observe, smaller_size, why_one_way
from hotplug.planning.autoscaling.growth import Packer, urgency
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.record import Attempt, Size
from hotplug.planning.autoscaling.snapshot import CancelShrink, Explain, Policy, Resize, Snapshot, Step, Store

_RESUMABLE_FOR = 1800
"""An older attempt may have been overtaken by a person."""
_BEING_RESIZED, _BEING_FOUND = "being resized", "not yet found on a hypervisor"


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
    benched: frozenset[str]
    """Hypervisors."""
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
        self._budget = Budget(snapshot, self._managed, policy)
        self._explanations: list[Explain] = []
        self._helped = 0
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
            benched=frozenset(self._budget.benched),
            last_hour=self._budget.last_hour,
        )

    def _prepare(self, info: NodeInfo) -> None:
        """Count the capacity that is on its way, and see whether the node may be resized."""
        scaling, attempt = info.scaling, info.record.attempt
        problem = self._snapshot.inventory.problems.get(info.name)
        if scaling.error or problem:
            event = messages.no_machine(problem) if problem else messages.bad_annotation(scaling.error)
            self._explanations.append(Explain(info.name, event))
        to_resume = info.machine and info.name not in self._snapshot.running
        patience = _RESUMABLE_FOR if to_resume else self._policy.stuck_after
        stalled = scaling.obstacle or info.record.benched_until > self._now
        if attempt and not stalled and self._now - attempt.since < patience:
            info.size = info.base = attempt.to if attempt.grows else attempt.start
            info.offered_cpu, info.offered_memory = attempt.cpu, attempt.memory
            info.shrinking = not attempt.grows
        if scaling.obstacle:
            info.skip_reason = scaling.obstacle
        elif attempt or scaling.moving or scaling.taken_until > self._now:
            info.skip_reason = "" if info.shrinking and info.machine else _BEING_RESIZED
        elif info.record.benched_until > self._now:
            info.skip_reason = "benched after a failure"
        elif not info.machine:
            info.skip_reason = "not found on any hypervisor" if problem else _BEING_FOUND
        elif info.machine.hypervisor in self._budget.benched:
            info.skip_reason = "on a benched hypervisor"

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
        passed_over = {uid: info for info in self._managed for uid in info.record.passed_over}
        promised = {uid: info for info in self._managed for uid in info.record.grown_for}
        rest, in_vain = [], [(pod, passed_over[pod.uid]) for pod in pods if pod.uid in passed_over]
        # First those that a node has grown for, so that no other packing gives them a second one.
        for pod in pods:
            if info := passed_over.get(pod.uid):
                self._explanations.append(Explain(pod, messages.passed_over(info.name)))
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
            record = info.record
            if not record.attempt and not uids.issuperset(record.grown_for + record.passed_over):
                info.record = structs.replace(
                    record,
                    grown_for=tuple(filter(uids.__contains__, record.grown_for)),
                    passed_over=tuple(filter(uids.__contains__, record.passed_over)),
                )

    def _keep_promise(self, pod: Pod, info: NodeInfo) -> None:
        """The scheduler has the last word on a pod whose room stands empty."""
        record = info.record
        waited = self._now - record.ended > self._policy.scheduler_grace
        if waited and not (record.attempt or info.scaling.fenced or info.scaling.obstacle):
            others = tuple(uid for uid in record.grown_for if uid != pod.uid)
            info.record = structs.replace(
                record, grown_for=others, passed_over=(*record.passed_over, pod.uid)
            )
            self._explanations.append(Explain(pod, messages.passed_over(info.name)))
        else:
            self._helped += 1

    def _place(self, pod: Pod, packer: Packer, earlier: NodeInfo | None) -> None:
        if earlier and not earlier.record.attempt:
            others = tuple(uid for uid in earlier.record.grown_for if uid != pod.uid)
            earlier.record = structs.replace(earlier.record, grown_for=others)
        info = packer.place(pod)
        if not isinstance(info, NodeInfo):
            if _BEING_FOUND not in info:  # the answer is due at any moment
                self._explanations.append(Explain(pod, messages.no_node(info)))
            return
        attempt = info.record.attempt
        if attempt and attempt.grows:
            self._explanations.append(Explain(pod, messages.growing(info.name, attempt)))
        elif not (attempt or info.grows) and self._now - pod.since > self._policy.scheduler_grace:
            self._explanations.append(Explain(pod, messages.has_room(info.name)))
            return
        self._helped += 1

    def _steps(self, info: NodeInfo, demand: Demand) -> Iterator[Step]:
        """At most one write of the node's record."""
        if info.record.attempt:
            yield from self._carry_on(info, info.record.attempt)
        elif info.name in self._snapshot.running:
            return
        elif info.grows:
            yield self._growth(info)
        elif size := self._shrink_due(info, demand):
            yield self._shrink(info, size)
        elif info.base and not (info.record.first or info.skip_reason):
            yield Store(info.name, info.record.next(first=info.base))
        elif info.record != info.scaling.record:
            yield Store(info.name, info.record.next())

    def _carry_on(self, info: NodeInfo, attempt: Attempt) -> Iterator[Step]:
        running = info.name in self._snapshot.running
        if not running and self._now - attempt.since > _RESUMABLE_FOR:
            yield Store(info.name, info.record.next(attempt=None, ended=self._now, grown_for=()))
            return
        benched = info.record.benched_until > self._now
        if not (running or benched or info.scaling.obstacle) and info.machine:
            record = info.record.next(attempt=structs.replace(attempt, since=self._now))
            yield Resize(
                info.name, info.machine.hypervisor, record, _resumed(attempt, info.machine.size), resumed=True
            )
        if running and info.shrinking and (arrivals := self._arrivals(info)):
            cpu, memory = info.offered_at(attempt.to)
            if info.cpu > cpu or info.memory > memory:
                yield CancelShrink(info.name, arrivals[0])

    def _arrivals(self, info: NodeInfo) -> list[Pod]:
        """A pod that has waited beside this room for as long as it was idle is not going to use it."""
        idle_since = (
            info.record.attempt.since if info.record.attempt else self._now
        ) - self._policy.shrink_after
        return [pod for pod in info.placed if pod.since >= int(idle_since)]

    def _growth(self, info: NodeInfo) -> Resize:
        assert info.machine
        assert info.base
        assert info.size
        attempt = self._attempt(info, info.base, info.size)
        record = info.record.growing(self._now, self._policy.shrink_after)
        record = record.begun(attempt, tuple(pod.uid for pod in info.placed if not pod.node))
        step = Resize(
            info.name, info.machine.hypervisor, record, _wanted(attempt, attempt.to), tuple(info.placed)
        )
        if not record.warned and (why := why_one_way(info, info.size)):
            return replace(step, record=structs.replace(record, warned=True), warning=messages.one_way(why))
        return step

    def _shrink_due(self, info: NodeInfo, demand: Demand) -> Size | None:
        if info.skip_reason or info.record.grown_for or self._arrivals(info) or not info.machine:
            return None
        if info.name in self._snapshot.inventory.unconfirmed:  # the machine that was found may be a clone
            return None
        size = smaller_size(demand, info, self._now, self._policy)
        return size if size and self._budget.may_shrink(info.machine.hypervisor) else None

    def _shrink(self, info: NodeInfo, size: Size) -> Resize:
        assert info.machine
        assert info.size
        self._budget.note(info, size)
        attempt = self._attempt(info, info.size, size)
        return Resize(info.name, info.machine.hypervisor, info.record.begun(attempt), _wanted(attempt, size))

    def _attempt(self, info: NodeInfo, start: Size, to: Size) -> Attempt:
        return Attempt(start=start, to=to, since=self._now, cpu=info.offered_cpu, memory=info.offered_memory)


def _wanted(attempt: Attempt, size: Size) -> Wanted:
    """A resource that the attempt does not move is not named, so that nothing else can make it move."""
    return Wanted.exactly(
        cpus=size.cpus if attempt.to.cpus != attempt.start.cpus else None,
        memory=size.memory if attempt.to.memory != attempt.start.memory else None,
    )


def _resumed(attempt: Attempt, present: Size) -> Wanted:
    """Growth is carried on. Asking for nothing undoes a shrink, or ends it if the unplug has begun."""
    if not attempt.grows:
        return Wanted()
    return _wanted(attempt, Size(max(attempt.to.cpus, present.cpus), max(attempt.to.memory, present.memory)))
