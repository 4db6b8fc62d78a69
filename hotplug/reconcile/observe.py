"""Read everything that the machine's plan depends on. Nothing here writes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from hotplug.cluster.api import ApiError
from hotplug.host.cap import read_cap
from hotplug.host.cgroups import KubepodsGroup, require_v2
from hotplug.host.clock import Clock
from hotplug.host.layout import read_layout
from hotplug.host.nominal import nominal_memory
from hotplug.host.parts import Inventory, auto_onlining, block_size
from hotplug.host.probes import MachineReader, boot_id, read_machine
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import Kubelet
from hotplug.model.machine import Machine, ResourceList
from hotplug.model.node import Node, Problem, Reason
from hotplug.model.pod import Pod
from hotplug.model.reading import Reading
from hotplug.model.request import PAST_CHOOSING, Phase, Verb
from hotplug.model.settings import Settings
from hotplug.model.state import Ceiling, State
from hotplug.planning import problems
from hotplug.planning.node.plan import dry_runs_needed
from hotplug.planning.restarts.plan import with_last_restart
from hotplug.planning.shrinking.prepare import evictions_to_try
from hotplug.planning.sizes.rules import actual_size, loss
from hotplug.planning.snapshot import Intent, NodeSnapshot, load_state, parts_to_watch, with_plausible_fence
from hotplug.reconcile.connections import ClusterConnection
from hotplug.reconcile.damper import Damper
from hotplug.reconcile.readers import Reader
from hotplug.reconcile.records import Records
from hotplug.reconcile.restart import read_preflight
from hotplug.reconcile.shrinking import read_shrink_facts, try_evictions
from hotplug.reconcile.witness import Witness

_ABOUT_PODS = (Reason.PODS_DO_NOT_FIT, Reason.POD_RESIZE_INFEASIBLE)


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
    reader: Reader
    damper: Damper
    witness: Witness

    def snapshot(
        self,
        intent: Intent,
        errors: list[HotplugError],
        *,
        fresh: bool = False,
        override: Callable[[NodeSnapshot], NodeSnapshot] = lambda snapshot: snapshot,
    ) -> NodeSnapshot:
        """An observation, with the dry runs that its plan depends on."""
        snapshot = override(self.observe(intent, errors, fresh=fresh))
        try:
            if (facts := snapshot.shrinking) and (pods := evictions_to_try(snapshot, self.settings)):
                snapshot = replace(snapshot, shrinking=None)  # should this fail, the request waits
                snapshot = replace(
                    snapshot, shrinking=try_evictions(self.cluster(snapshot.kubelet), facts, pods)
                )
            snapshot = self._with_dry_runs(snapshot)
        except ApiError as error:
            errors.append(error)
        return replace(snapshot, errors=(*snapshot.errors, *map(str, errors)))

    def _with_dry_runs(self, snapshot: NodeSnapshot) -> NodeSnapshot:
        """A refusal of either changes the plan, and with it what else must be tried."""
        hold, taint = dry_runs_needed(snapshot, self.settings)
        if hold:
            snapshot = replace(snapshot, holdable=self.cluster(snapshot.kubelet).holdable(hold))
            taint = taint if snapshot.holdable else dry_runs_needed(snapshot, self.settings)[1]
        if taint and snapshot.node:
            right = self.cluster(snapshot.kubelet).taint_right(snapshot.node)
            snapshot = replace(snapshot, may_taint=right != "none")
            if not snapshot.may_taint and snapshot.holdable is None:
                return self._with_dry_runs(snapshot)
        return snapshot

    def observe(self, intent: Intent, errors: list[HotplugError], *, fresh: bool = False) -> NodeSnapshot:
        """An API server that is away is added to `errors`, and the rest is read all the same."""
        sysroot = self.sysroot
        kubelet = self.kubelets.current()
        require_v2(sysroot)
        checkpoint = self.records.checkpoint.load(boot_id(sysroot))
        node = self._node(kubelet, errors, fresh=fresh, not_before=checkpoint.resource_version)
        if node:
            kubelet = self.kubelets.for_version(kubelet, node.version)
        # Parts before sizes: one that comes online between the two is then counted, not waited for.
        present = self.inventory.present()
        machine = self.machines.read(kubelet.config)
        state = load_state(node, checkpoint, machine.boot)
        state = with_last_restart(state, self.records.restart.load(machine.boot))
        state = with_plausible_fence(state, self.clock.uptime(), self.settings)
        offline = self.inventory.offline(present, machine, watched=parts_to_watch(present, state))
        actual = self.damper.actual(machine, state)
        cap, cap_error = self._cap(state)
        snapshot = NodeSnapshot(
            now=self.clock.now(),
            uptime=self.clock.uptime(),
            intent=intent,
            machine=machine,
            kubelet=kubelet,
            kubepods=None,
            node=node,
            request=intent.request or (node.request if node else None),
            checkpoint=checkpoint,
            state=state,
            present=present,
            offline=offline,
            auto_onlining=auto_onlining(sysroot),
            slots=self._slots(present.blocks)
            if state and state.shrink and state.shrink.memory_parts.dimms
            else None,
            problems=self._problems(machine.boot),
            witness_agrees=self.witness.agrees(kubelet, node),
        )
        snapshot = self._with_kubepods(
            self._following(snapshot, Reading(actual, cap, cap_error, present, offline))
        )
        if node is None:
            return snapshot
        snapshot = replace(
            snapshot, preflight=read_preflight(sysroot, self.settings, snapshot, actual.extent, self.damper)
        )
        lost = not state or loss(
            state.accepted, snapshot.followed.actual.extent if snapshot.followed else actual.extent
        )
        resized = any(
            actual.size.get(name, count) != count for name, count in node.kubelet_resources.size.items()
        )
        if (
            lost
            or resized
            or snapshot.preflight
            or node.standing_hold
            or (state and (state.cap or state.refused_pods))
        ):
            usage = bool(lost) and self.settings.on_unplug == "evict"
            snapshot = self._with_pods(snapshot, errors, fresh=False, usage=usage)
        return self._with_shrink_facts(snapshot, node, errors)

    def _node(
        self, kubelet: Kubelet, errors: list[HotplugError], *, fresh: bool, not_before: str
    ) -> Node | None:
        try:
            return self.reader.node(kubelet, not_before=not_before, fresh=fresh)
        except InputError:
            raise  # a command given a bad kubeconfig changes nothing
        except HotplugError as error:
            errors.append(error)
            return None

    def _with_kubepods(self, snapshot: NodeSnapshot) -> NodeSnapshot:
        config = snapshot.kubelet.config
        if not config.cgroups_per_qos:
            return snapshot
        group = KubepodsGroup.find(self.sysroot, config)
        try:
            if group is not None:
                return replace(snapshot, kubepods=group.read())
            # A kubelet that is still starting has not made it yet, which is no fault.
            known = (
                snapshot.state
                and snapshot.kubelet.process
                and snapshot.state.kubelet == snapshot.kubelet.process
            )
            message = "The kubepods cgroup is missing. Check the kubelet's cgroupRoot." if known else None
        except HostError as error:
            message = f"Cannot read kubepods: {error}"
        found = (Problem(Reason.KUBEPODS_FAILED, message),) if message else ()
        return replace(snapshot, kubepods_unreadable=True, problems=snapshot.problems + found)

    def _slots(self, blocks: IdSet) -> IdSet:
        return IdSet.of(dimm.slot for dimm in read_layout(self.sysroot, blocks).dimms)

    def _cap(self, state: State | None) -> tuple[Ceiling | None, str]:
        try:
            return read_cap(self.sysroot, self.settings.cap_file), ""
        except InputError as error:
            return state.cap if state else None, str(error)

    def _problems(self, boot: str) -> tuple[Problem, ...]:
        found = self.records.container_report.load(boot).problems
        return (*found, problems.run_unwritable(self.records.failure)) if self.records.failure else found

    def _following(self, snapshot: NodeSnapshot, reading: Reading) -> NodeSnapshot:
        """With what to go by, which in the daemon is damped."""
        state = snapshot.state
        damped = self.damper.follow(reading, state, at_once=snapshot.has_open_request)
        followed = damped.followed or reading
        # A figure that was read in the middle of a plug must not refuse every later resize.
        is_known = (
            state and state.overhead is not None and state.actual.memory == followed.actual.extent.memory
        )
        if not is_known or snapshot.has_open_request:
            snapshot = replace(snapshot, overhead=self._overhead(reading, state))
        return replace(
            snapshot,
            followed=damped.followed,
            overstated=damped.overstated,
            steady=damped.steady,
            cap=followed.cap,
            block_size=None if state and state.block_size else block_size(self.sysroot),
            problems=snapshot.problems
            + ((problems.bad_cap(followed.cap_error),) if followed.cap_error else ()),
        )

    def _overhead(self, reading: Reading, state: State | None) -> int | None:
        """What the kernel keeps of the nominal size. None unless both figures are of the same moment."""
        nominal, memory = nominal_memory(self.sysroot, reading.present.blocks), reading.actual.extent.memory
        now = actual_size(read_machine(self.sysroot), state, self.settings).extent.memory
        return max(0, nominal - memory) if nominal and now == memory else None

    def size_for_containers(self, machine: Machine, state: State | None) -> ResourceList:
        return self.damper.follow_for_containers(actual_size(machine, state, self.settings))

    def _with_pods(
        self, snapshot: NodeSnapshot, errors: list[HotplugError], *, fresh: bool, usage: bool
    ) -> NodeSnapshot:
        """A node that has never been resized needs none. The Node is lowered without them too."""
        try:
            if (pods := self._pods(snapshot, fresh=fresh)) is None:
                return snapshot
            group = KubepodsGroup.find(self.sysroot, snapshot.kubelet.config)
            return replace(snapshot, pods=tuple(pods), usage=group.usage(pods) if group and usage else {})
        except HotplugError as error:
            errors.append(error)
            return snapshot

    def _pods(self, snapshot: NodeSnapshot, *, fresh: bool) -> list[Pod] | None:
        if fresh:
            return self.cluster(snapshot.kubelet).pods.refresh()
        if snapshot.node and snapshot.node.pending_reason in _ABOUT_PODS:
            return self.reader.pods(snapshot.kubelet)  # a daemon that has just started must not clear it
        return self.reader.pods_if_known(snapshot.kubelet)

    def _with_shrink_facts(
        self, snapshot: NodeSnapshot, node: Node, errors: list[HotplugError]
    ) -> NodeSnapshot:
        """If they cannot be read, the request waits for the next pass."""
        request, response = snapshot.request, snapshot.state.response if snapshot.state else None
        phase = response.phase if response and request and response.id == request.id else None
        if (
            not (request and snapshot.answers_request)
            or request.verb is not Verb.PREPARE_SHRINK
            or phase in PAST_CHOOSING
        ):
            return snapshot
        before = len(errors)
        # Not from the watch, which may lack a pod that was bound just before the Node was lowered.
        snapshot = self._with_pods(snapshot, errors, fresh=True, usage=True)
        try:
            cluster = self.cluster(snapshot.kubelet)
            facts = read_shrink_facts(
                self.sysroot, cluster, snapshot, node, request, beginning=phase in (None, Phase.CHECKING)
            )
        except ApiError as error:
            errors.append(error)
        return replace(snapshot, shrinking=None if errors[before:] else facts)
