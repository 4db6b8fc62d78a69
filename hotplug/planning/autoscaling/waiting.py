"""Growth for pods that wait: those that the scheduler cannot place, and those whose resize is deferred."""

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import structs

from hotplug.planning.autoscaling import messages, skipping
from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.demands import WAITING_PODS
from hotplug.planning.autoscaling.growth import Packer, urgency
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.sharing import Donors
from hotplug.planning.autoscaling.snapshot import Demand, Explain, Policy, Snapshot
from hotplug.planning.autoscaling.totals import Need, cpu_limit, memory_limit

_LONGEST_WAIT_FOR_ROOM = 45
"""After this a pod no longer waits for others to end, as their room may keep going to newer pods."""


class WaitingPods:
    def __init__(
        self,
        snapshot: Snapshot,
        infos: Mapping[str, NodeInfo],
        budget: Budget,
        donors: Donors,
        policy: Policy,
    ) -> None:
        self._snapshot, self._infos, self._policy, self._now = snapshot, infos, policy, snapshot.now
        self._budget, self._donors = budget, donors
        self._managed = [info for info in infos.values() if info.managed]
        self._pods = sorted((pod for pod in snapshot.pods if pod.waits and not pod.terminating), key=urgency)
        self._offered: dict[str, bool] = {}
        self.explanations: list[Explain] = []
        self._refused: list[tuple[Pod, Counter[str]]] = []
        self.total = sum(pod.waits != "preempting" for pod in self._pods)
        self.helped = 0
        self.unplaced: set[str] = set()
        self.not_for_size: set[str] = set()
        """The UIDs of pods that have long had room, and that no growth can therefore be for."""
        self.answer_is_due = False
        """Some pod may be placed as soon as a node has got over a passing obstacle."""

    def freeze_preemptions(self) -> None:
        """From 1.35 a pod is also nominated while its volume is made, so only victims show a preemption."""
        for pod in self._pods:
            info = self._infos.get(pod.node)
            if pod.waits == "preempting" and info and any(p < pod.spec.priority for p in info.terminating):
                info.skip_reason = info.skip_reason or skipping.PREEMPTING

    def grow(self) -> None:
        before = {info.name: info.size for info in self._managed} if self._pods else {}
        self._grow_for_deferred([pod for pod in self._pods if pod.waits == "deferred"])
        self._grow_for_unschedulable([pod for pod in self._pods if pod.waits == "unschedulable"])
        for name, start in before.items():
            info = self._infos[name]
            if start and info.size and info.size != start and not info.donates_to:
                cpus = info.size.cpus if info.size.cpus > start.cpus else 0
                memory = info.size.memory if info.size.memory > start.memory else 0
                info.demands.append(Demand(WAITING_PODS, cpus, memory, grows=True))

    def _grow_for_deferred(self, pods: list[Pod]) -> None:
        """The scheduler has counted these resizes in already. The kubelet grants them one by one."""
        bound = [(pod, self._infos[pod.node]) for pod in pods if pod.node in self._infos]
        refused = []
        for pod, info in bound:
            info.cpu, info.memory = info.cpu - pod.deferred[0], info.memory - pod.deferred[1]
        for pod, info in bound:
            if any(lacking := info.lacks(*pod.deferred)) and not self._grow_own_node(pod, info, lacking):
                refused.append((pod, info))
                continue
            info.cpu, info.memory = info.cpu + pod.deferred[0], info.memory + pod.deferred[1]
            info.placed.append(pod)
            self.helped += 1
        for pod, info in refused:
            info.cpu, info.memory = info.cpu + pod.deferred[0], info.memory + pod.deferred[1]

    def _grow_own_node(self, pod: Pod, info: NodeInfo, lacking: tuple[int, int]) -> bool:
        if not info.managed:
            return False
        if not pod.grow_for:
            self.explanations.append(Explain(pod, messages.OPTED_OUT))
            return False
        size = info.size_with(*lacking, affordable=self._budget.affordable_memory(info))
        if isinstance(size, str):
            cause = size
        else:
            obtainable = self._donors.obtainable(info) if self._budget.is_short(info, size) else 0
            if not (cause := self._budget.obstacle(info, size, obtainable=obtainable)):
                self._budget.grow(info, size)
                if info.awaits_host:
                    self._donors.make_room(info)
                return True
            self._budget.totals.refuse(Need(info, size))
        self._refuse(pod, Counter([cause]))
        return False

    def _grow_for_unschedulable(self, pods: list[Pod]) -> None:
        self._forget_all_but({pod.uid for pod in pods})
        if not pods:
            return
        packer = Packer(self._snapshot, self._infos, self._budget, self._donors)
        passed_over = {uid: info for info in self._managed for uid in info.history.passed_over}
        # A pod that has moved on from a slow node is promised to the one that it has moved to.
        in_order = sorted(self._managed, key=lambda info: not (info.attempt and info.attempt.slow))
        promised = {uid: info for info in in_order for uid in info.history.grown_for}
        rest, in_vain = [], [(pod, passed_over[pod.uid]) for pod in pods if pod.uid in passed_over]
        # First those that a node has grown for, so that no other packing gives them a second one.
        for pod in pods:
            if info := passed_over.get(pod.uid):
                self.explanations.append(Explain(pod, messages.passed_over(info.name)))
            elif refusal := self._refusal(pod):
                self.explanations.append(refusal)
            elif (info := promised.get(pod.uid)) and _may_keep(info) and packer.fits(pod, info):
                packer.put(pod, info)
                self._keep_promise(pod, info)
            else:
                rest.append(pod)
        for pod in rest:
            if info := next((info for other, info in in_vain if pod.is_like(other)), None):
                self.explanations.append(Explain(pod, messages.passed_over(info.name)))
            else:
                self._place(pod, packer, promised.get(pod.uid))

    def _refusal(self, pod: Pod) -> Explain | None:
        """If no node may grow for the pod, whatever its size."""
        if not pod.grow_for:
            return Explain(pod, messages.OPTED_OUT)
        if pod.could_be_lost:
            return Explain(pod, messages.TOLERATES_FENCE)
        if pod.spec.has_resource_claims:
            return Explain(pod, messages.HAS_RESOURCE_CLAIMS)
        for name in pod.spec.other_requests:
            if "/" in name and not self._is_offered(name):
                return Explain(pod, messages.not_offered(name))
        if self._snapshot.storage.placements(pod) is None:
            return Explain(pod, messages.WAITS_FOR_VOLUME)
        return None

    def _is_offered(self, resource: str) -> bool:
        if resource not in self._offered:
            self._offered[resource] = any(resource in node.allocatable for node in self._snapshot.nodes)
        return self._offered[resource]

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
        waited = self._now - max(ended, info.scaling.pressure_changed) > self._policy.scheduler_grace
        is_closed = info.scaling.fenced or info.node.is_under_pressure or skipping.obstacle(info, self._now)
        if waited and not (info.attempt or is_closed):
            others = tuple(uid for uid in history.grown_for if uid != pod.uid)
            info.history = structs.replace(
                history, grown_for=others, passed_over=(*history.passed_over, pod.uid)
            )
            self.explanations.append(Explain(pod, messages.passed_over(info.name)))
            return
        if info.node.is_under_pressure:
            self.explanations.append(Explain(pod, messages.awaits_relief(info.name)))
        info.awaited = True
        self.helped += 1

    def _place(self, pod: Pod, packer: Packer, earlier: NodeInfo | None) -> None:
        if earlier and not earlier.attempt:
            others = tuple(uid for uid in earlier.history.grown_for if uid != pod.uid)
            earlier.history = structs.replace(earlier.history, grown_for=others)
        is_patient = self._now - pod.since < _LONGEST_WAIT_FOR_ROOM
        if is_patient and (freeing := packer.place_after_others(pod)):
            self.explanations.append(Explain(pod, messages.awaits_room(freeing.name)))
            self.helped += 1
            return
        info = packer.place(pod)
        if not isinstance(info, NodeInfo):
            self.unplaced.add(pod.uid)
            self._refuse(pod, info)
            return
        if info.node.is_under_pressure:
            self.explanations.append(Explain(pod, messages.awaits_relief(info.name)))
        elif not (info.attempt or info.grows) and self._now - pod.since > self._policy.scheduler_grace:
            self.not_for_size.add(pod.uid)
            self.explanations.append(Explain(pod, messages.has_room(info.name)))
            return
        self.helped += 1

    def _refuse(self, pod: Pod, causes: Counter[str]) -> None:
        if causes[skipping.BEING_FOUND] or causes[skipping.SETTLING]:
            self.answer_is_due = True
        else:
            self.answer_is_due |= causes[skipping.BEING_RESIZED] > 0
            self._refused.append((pod, causes))

    def explain_refusals(self, relieved_pools: Collection[str]) -> None:
        """It comes last, as a pool's other nodes may yet make room under its limits."""
        limits = {limit(pool): pool for pool in relieved_pools for limit in (cpu_limit, memory_limit)}
        for pod, causes in self._refused:
            pool = next((limits[cause] for cause in causes if cause in limits), None)
            event = messages.awaits_pool(pool) if pool else messages.no_node(causes)
            self.explanations.append(Explain(pod, event))


def _may_keep(promised: NodeInfo) -> bool:
    """A node that has grown and is under pressure keeps a pod only if no other can take it."""
    return promised.attempt is not None or not promised.node.is_under_pressure
