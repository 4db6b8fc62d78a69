"""Read everything that the machine's plan depends on. Nothing here writes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from hotplug.cluster.api import ApiError
from hotplug.cluster.mirror import is_older
from hotplug.host.cap import read_cap
from hotplug.host.cgroups import KubepodsGroup, require_v2
from hotplug.host.clock import Clock
from hotplug.host.nominal import nominal_memory
from hotplug.host.parts import Inventory, offline_among
from hotplug.host.probes import MachineReader, boot_id
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.kubelet import Kubelet
from hotplug.model.node import Node, Problem, Reason
from hotplug.model.request import PAST_CHOOSING, Verb
from hotplug.model.settings import Settings
from hotplug.planning.machine import dry_runs_needed
from hotplug.planning.observation import Intent, Observation, Steady, parts_to_watch, recall
from hotplug.planning.sizes import actual_size, loss
from hotplug.reconcile.connections import ClusterConnection
from hotplug.reconcile.records import Records
from hotplug.reconcile.restart import look_ahead
from hotplug.reconcile.shrinking import read_shrink_facts
from hotplug.reconcile.steady import Stopwatches


@dataclass(frozen=True, kw_only=True, slots=True)
class Observer:
    sysroot: Sysroot
    settings: Settings
    kubelets: KubeletFinder
    machines: MachineReader
    inventory: Inventory
    records: Records
    cluster: ClusterConnection
    clock: Clock
    stopwatches: Stopwatches | None = None
    """With these, as in the daemon, it relies on the watches. Without, it asks the API server."""

    def snapshot(
        self,
        intent: Intent,
        errors: list[HotplugError],
        *,
        fresh: bool = False,
        suppose: Callable[[Observation], Observation] = lambda seen: seen,
    ) -> Observation:
        """An observation, with the dry runs that its plan depends on."""
        seen = suppose(self.observe(intent, errors, fresh=fresh))
        try:
            hold, fence = dry_runs_needed(seen, self.settings)
            if hold:
                seen = replace(seen, holdable=self.cluster(seen.kubelet).holdable(hold))
                fence = fence if seen.holdable else dry_runs_needed(seen, self.settings)[1]
            if fence and seen.node:
                may_taint = self.cluster(seen.kubelet).may_taint(seen.node)
                seen = replace(seen, fence_kind="taint" if may_taint else "cordon")
        except ApiError as error:
            errors.append(error)
        return seen

    def observe(self, intent: Intent, errors: list[HotplugError], *, fresh: bool = False) -> Observation:
        """An API server that is away is added to `errors`, and the rest is read all the same."""
        sysroot, watches = self.sysroot, self.stopwatches
        kubelet = self.kubelets.current()
        require_v2(sysroot)
        memo = self.records.memo.load(boot_id(sysroot))
        node = self._node(kubelet, errors, fresh=fresh, not_before=memo.resource_version)
        # Parts before sizes: one that comes online between the two is then counted, not waited for.
        present = self.inventory.present()
        machine = self.machines.read(kubelet.config)
        state = recall(node, memo, machine.boot)
        offline = offline_among(sysroot, parts_to_watch(present, state), online_cpus=machine.online)
        steady = Steady()
        if watches:
            arrivals = offline - state.known_parts if state else offline
            steady = Steady(balloon=watches.balloon(machine), arrivals=watches.arrivals(arrivals))
        actual = actual_size(machine, state, self.settings, settled=steady.balloon).extent
        measured = state and state.overhead is not None and state.actual.memory == actual.memory
        seen = Observation(
            now=self.clock.now(),
            uptime=self.clock.uptime(),
            intent=intent,
            machine=machine,
            kubelet=kubelet,
            kubepods=None,
            node=node,
            request=intent.request or (node.request if node else None),
            memo=memo,
            state=state,
            present=present,
            offline=offline,
            nominal_memory=None if measured else nominal_memory(sysroot, present.blocks),
            steady=steady,
            problems=self.records.trouble.load(machine.boot).problems,
        )
        seen = self._with_cap(self._with_kubepods(seen))
        if node is None:
            return seen
        seen = replace(seen, prospect=look_ahead(sysroot, self.settings, seen, actual, watches))
        if not state or loss(state.accepted, actual) or seen.prospect or state.cap:
            seen = self._with_pods(seen, errors, fresh=not watches, usage=self.settings.on_unplug == "evict")
        return self._with_shrink_facts(seen, node, errors)

    def _node(
        self, kubelet: Kubelet, errors: list[HotplugError], *, fresh: bool, not_before: str
    ) -> Node | None:
        """`not_before` is the version that the last pass saw: a command's, it can be ahead of the watch."""
        try:
            cluster = self.cluster(kubelet)
            cached = cluster.cached_node() if self.stopwatches and not fresh else None
            behind = cached is None or is_older(cached.resource_version, not_before)
            return cached if cached and not behind else cluster.fetch_node()
        except HotplugError as error:
            if isinstance(error, InputError) and not self.stopwatches:
                raise  # a command given a bad kubeconfig changes nothing
            errors.append(error)
            return None

    def _with_kubepods(self, seen: Observation) -> Observation:
        config = seen.kubelet.config
        if not config.cgroups_per_qos:
            return seen
        group = KubepodsGroup.find(self.sysroot, config)
        try:
            if group is not None:
                return replace(seen, kubepods=group.read())
            # A kubelet that is still starting has not made it yet, which is no fault.
            known = seen.state and seen.kubelet.process and seen.state.kubelet == seen.kubelet.process
            message = "The kubepods cgroup is missing. Check the kubelet's cgroupRoot." if known else None
        except HostError as error:
            message = f"Cannot read kubepods: {error}"
        found = (Problem(Reason.KUBEPODS_FAILED, message),) if message else ()
        return replace(seen, kubepods_unreadable=True, problems=seen.problems + found)

    def _with_cap(self, seen: Observation) -> Observation:
        try:
            return replace(seen, cap=read_cap(self.sysroot, self.settings.cap_file))
        except InputError as error:
            problem = Problem(Reason.BAD_CAP, f"{error} The last good cap, if any, stays in force.")
            return replace(seen, problems=(*seen.problems, problem))

    def _with_pods(
        self, seen: Observation, errors: list[HotplugError], *, fresh: bool, usage: bool
    ) -> Observation:
        """Only an unplug, a cap, a restart or a shrink needs them. The Node is lowered without them too."""
        try:
            mirror = self.cluster(seen.kubelet).pods
            pods = mirror.refresh() if fresh else mirror.items()
            if pods is None:
                return seen
            group = KubepodsGroup.find(self.sysroot, seen.kubelet.config)
            return replace(seen, pods=tuple(pods), usage=group.usage(pods) if group and usage else {})
        except HotplugError as error:
            errors.append(error)
            return seen

    def _with_shrink_facts(self, seen: Observation, node: Node, errors: list[HotplugError]) -> Observation:
        """If they cannot be read, the request waits for the next pass."""
        request, response = seen.request, seen.state.response if seen.state else None
        phase = response.phase if response and request and response.id == request.id else None
        if not request or request.verb is not Verb.PREPARE_SHRINK or phase in PAST_CHOOSING:
            return seen
        before = len(errors)
        # Not from the watch, which may lack a pod that was bound just before the Node was lowered.
        seen = self._with_pods(seen, errors, fresh=True, usage=True)
        try:
            cluster = self.cluster(seen.kubelet)
            facts = read_shrink_facts(self.sysroot, cluster, seen, node, request, beginning=phase is None)
        except ApiError as error:
            errors.append(error)
        return replace(seen, shrinking=None if errors[before:] else facts)
