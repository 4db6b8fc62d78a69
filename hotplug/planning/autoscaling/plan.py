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
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.record import Attempt, Size
from hotplug.planning.autoscaling.room import Room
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
        self._rooms = {node.name: Room(node, machines.get(node.name)) for node in snapshot.nodes}
        self._managed = [room for room in self._rooms.values() if room.managed]
        self._budget = Budget(snapshot, self._managed, policy)
        self._explanations: list[Explain] = []
        self._helped = 0
        for room in self._managed:
            self._prepare(room)
        for pod in snapshot.pods:
            if room_of_pod := self._rooms.get(pod.node):
                room_of_pod.take(pod.spec)
        self._waiting = sorted(
            (pod for pod in snapshot.pods if pod.waits and not pod.terminating), key=urgency
        )

    def run(self, old_demand: Mapping[str, Demand]) -> Plan:
        demand = {r.name: observe(old_demand.get(r.name), r, self._now, self._policy) for r in self._managed}
        for pod in self._waiting:
            if pod.waits == "preempting" and (room := self._rooms.get(pod.node)):
                room.frozen = room.frozen or "in the middle of a preemption"
        self._grow_for_deferred([pod for pod in self._waiting if pod.waits == "deferred"])
        self._grow_for_unschedulable([pod for pod in self._waiting if pod.waits == "unschedulable"])
        steps = [step for room in self._managed for step in self._steps(room, demand[room.name])]
        return Plan(
            steps=(*steps, *self._explanations),
            demand=demand,
            helped=self._helped,
            unhelped=sum(pod.waits != "preempting" for pod in self._waiting) - self._helped,
            left_alone=Counter(room.frozen for room in self._managed if room.frozen),
            benched=frozenset(self._budget.benched),
            last_hour=self._budget.last_hour,
        )

    def _prepare(self, room: Room) -> None:
        """Count the capacity that is on its way, and see whether the node may be resized."""
        scaling, attempt = room.scaling, room.record.attempt
        problem = self._snapshot.inventory.problems.get(room.name)
        if scaling.error or problem:
            event = messages.no_machine(problem) if problem else messages.bad_annotation(scaling.error)
            self._explanations.append(Explain(room.name, event))
        to_resume = room.machine and room.name not in self._snapshot.running
        patience = _RESUMABLE_FOR if to_resume else self._policy.stuck_after
        stalled = scaling.obstacle or room.record.benched_until > self._now
        if attempt and not stalled and self._now - attempt.since < patience:
            room.size = room.base = attempt.to if attempt.grows else attempt.start
            room.offered_cpu, room.offered_memory = attempt.cpu, attempt.memory
            room.shrinking = not attempt.grows
        if scaling.obstacle:
            room.frozen = scaling.obstacle
        elif attempt or scaling.moving or scaling.taken_until > self._now:
            room.frozen = "" if room.shrinking and room.machine else _BEING_RESIZED
        elif room.record.benched_until > self._now:
            room.frozen = "benched after a failure"
        elif not room.machine:
            room.frozen = "not found on any hypervisor" if problem else _BEING_FOUND
        elif room.machine.hypervisor in self._budget.benched:
            room.frozen = "on a benched hypervisor"

    def _grow_for_deferred(self, pods: list[Pod]) -> None:
        """The scheduler has counted these resizes in already. The kubelet grants them one by one."""
        bound = [(pod, self._rooms[pod.node]) for pod in pods if pod.node in self._rooms]
        refused = []
        for pod, room in bound:
            room.cpu, room.memory = room.cpu - pod.deferred[0], room.memory - pod.deferred[1]
        for pod, room in bound:
            if any(lacking := room.lacks(*pod.deferred)):
                size = room.size_with(*lacking)
                if isinstance(size, str) or (cause := self._budget.obstacle(room, size)):
                    if room.managed:
                        event = messages.no_node(Counter([size if isinstance(size, str) else cause]))
                        self._explanations.append(Explain(pod, event))
                    refused.append((pod, room))
                    continue
                self._budget.note(room, size)
                room.grow(size)
            room.cpu, room.memory = room.cpu + pod.deferred[0], room.memory + pod.deferred[1]
            room.placed.append(pod)
            self._helped += 1
        for pod, room in refused:
            room.cpu, room.memory = room.cpu + pod.deferred[0], room.memory + pod.deferred[1]

    def _grow_for_unschedulable(self, pods: list[Pod]) -> None:
        self._forget_all_but({pod.uid for pod in pods})
        if not pods:
            return
        packer = Packer(self._snapshot, self._rooms, self._budget)
        passed_over = {uid: room for room in self._managed for uid in room.record.passed_over}
        promised = {uid: room for room in self._managed for uid in room.record.grown_for}
        rest, in_vain = [], [(pod, passed_over[pod.uid]) for pod in pods if pod.uid in passed_over]
        # First those that a node has grown for, so that no other packing gives them a second one.
        for pod in pods:
            if room := passed_over.get(pod.uid):
                self._explanations.append(Explain(pod, messages.passed_over(room.name)))
            elif pod.spec.has_resource_claims:
                self._explanations.append(Explain(pod, messages.HAS_RESOURCE_CLAIMS))
            elif self._snapshot.storage.placements(pod) is None:
                self._explanations.append(Explain(pod, messages.WAITS_FOR_VOLUME))
            elif (room := promised.get(pod.uid)) and packer.fits(pod, room):
                packer.put(pod, room)
                self._keep_promise(pod, room)
            else:
                rest.append(pod)
        for pod in rest:
            if room := next((room for other, room in in_vain if pod.is_like(other)), None):
                self._explanations.append(Explain(pod, messages.passed_over(room.name)))
            else:
                self._place(pod, packer, promised.get(pod.uid))

    def _forget_all_but(self, uids: set[str]) -> None:
        for room in self._managed:
            record = room.record
            if not record.attempt and not uids.issuperset(record.grown_for + record.passed_over):
                room.record = structs.replace(
                    record,
                    grown_for=tuple(filter(uids.__contains__, record.grown_for)),
                    passed_over=tuple(filter(uids.__contains__, record.passed_over)),
                )

    def _keep_promise(self, pod: Pod, room: Room) -> None:
        """The scheduler has the last word on a pod whose room stands empty."""
        record = room.record
        waited = self._now - record.ended > self._policy.scheduler_grace
        if waited and not (record.attempt or room.scaling.fenced or room.scaling.obstacle):
            others = tuple(uid for uid in record.grown_for if uid != pod.uid)
            room.record = structs.replace(
                record, grown_for=others, passed_over=(*record.passed_over, pod.uid)
            )
            self._explanations.append(Explain(pod, messages.passed_over(room.name)))
        else:
            self._helped += 1

    def _place(self, pod: Pod, packer: Packer, earlier: Room | None) -> None:
        if earlier and not earlier.record.attempt:
            others = tuple(uid for uid in earlier.record.grown_for if uid != pod.uid)
            earlier.record = structs.replace(earlier.record, grown_for=others)
        room = packer.place(pod)
        if not isinstance(room, Room):
            if _BEING_FOUND not in room:  # the answer is due at any moment
                self._explanations.append(Explain(pod, messages.no_node(room)))
            return
        attempt = room.record.attempt
        if attempt and attempt.grows:
            self._explanations.append(Explain(pod, messages.growing(room.name, attempt)))
        elif not (attempt or room.grows) and self._now - pod.since > self._policy.scheduler_grace:
            self._explanations.append(Explain(pod, messages.has_room(room.name)))
            return
        self._helped += 1

    def _steps(self, room: Room, demand: Demand) -> Iterator[Step]:
        """At most one write of the node's record."""
        if room.record.attempt:
            yield from self._carry_on(room, room.record.attempt)
        elif room.name in self._snapshot.running:
            return
        elif room.grows:
            yield self._growth(room)
        elif size := self._shrink_due(room, demand):
            yield self._shrink(room, size)
        elif room.base and not (room.record.first or room.frozen):
            yield Store(room.name, room.record.next(first=room.base))
        elif room.record != room.scaling.record:
            yield Store(room.name, room.record.next())

    def _carry_on(self, room: Room, attempt: Attempt) -> Iterator[Step]:
        running = room.name in self._snapshot.running
        if not running and self._now - attempt.since > _RESUMABLE_FOR:
            yield Store(room.name, room.record.next(attempt=None, ended=self._now, grown_for=()))
            return
        benched = room.record.benched_until > self._now
        if not (running or benched or room.scaling.obstacle) and room.machine:
            record = room.record.next(attempt=structs.replace(attempt, since=self._now))
            yield Resize(
                room.name, room.machine.hypervisor, record, _resumed(attempt, room.machine.size), resumed=True
            )
        if running and room.shrinking and (arrivals := self._arrivals(room)):
            cpu, memory = room.offered_at(attempt.to)
            if room.cpu > cpu or room.memory > memory:
                yield CancelShrink(room.name, arrivals[0])

    def _arrivals(self, room: Room) -> list[Pod]:
        """A pod that has waited beside this room for as long as it was idle is not going to use it."""
        idle_since = (
            room.record.attempt.since if room.record.attempt else self._now
        ) - self._policy.shrink_after
        return [pod for pod in room.placed if pod.since >= int(idle_since)]

    def _growth(self, room: Room) -> Resize:
        assert room.machine
        assert room.base
        assert room.size
        attempt = self._attempt(room, room.base, room.size)
        record = room.record.growing(self._now, self._policy.shrink_after)
        record = record.begun(attempt, tuple(pod.uid for pod in room.placed if not pod.node))
        step = Resize(
            room.name, room.machine.hypervisor, record, _wanted(attempt, attempt.to), tuple(room.placed)
        )
        if not record.warned and (why := why_one_way(room, room.size)):
            return replace(step, record=structs.replace(record, warned=True), warning=messages.one_way(why))
        return step

    def _shrink_due(self, room: Room, demand: Demand) -> Size | None:
        if room.frozen or room.record.grown_for or self._arrivals(room) or not room.machine:
            return None
        if room.name in self._snapshot.inventory.unconfirmed:  # the machine that was found may be a clone
            return None
        size = smaller_size(demand, room, self._now, self._policy)
        return size if size and self._budget.may_shrink(room.machine.hypervisor) else None

    def _shrink(self, room: Room, size: Size) -> Resize:
        assert room.machine
        assert room.size
        self._budget.note(room, size)
        attempt = self._attempt(room, room.size, size)
        return Resize(room.name, room.machine.hypervisor, room.record.begun(attempt), _wanted(attempt, size))

    def _attempt(self, room: Room, start: Size, to: Size) -> Attempt:
        return Attempt(start=start, to=to, since=self._now, cpu=room.offered_cpu, memory=room.offered_memory)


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
