"""Read everything that the machine's plan depends on. Nothing here writes."""

import time
from collections.abc import Callable
from dataclasses import replace

from hotplug.cluster.api import ApiError
from hotplug.cluster.mirror import is_older
from hotplug.host.cap import read_cap
from hotplug.host.cgroups import KubepodsGroup, require_v2
from hotplug.host.nominal import nominal_memory
from hotplug.host.parts import Inventory, offline_among
from hotplug.host.probes import boot_id
from hotplug.host.store import is_locked
from hotplug.host.sysroot import HostError
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.kubelet import Kubelet
from hotplug.model.node import Node, Problem, Reason
from hotplug.model.restart import Wish
from hotplug.planning.machine import dry_runs_needed
from hotplug.planning.observation import Observation, Steady, parts_to_watch, recall
from hotplug.planning.sizes import actual_size, loss
from hotplug.reconcile.edges import Edges
from hotplug.reconcile.records import Records
from hotplug.reconcile.restart import look_ahead
from hotplug.reconcile.steady import Stopwatches

OFFLINING = "offlining"
"""The lock that `shrink prepare` holds while it takes parts offline."""


class Observer:
    """Given `stopwatches`, as in the daemon, it relies on the watches; without, it asks the API server."""

    def __init__(
        self,
        edges: Edges,
        *,
        stopwatches: Stopwatches | None = None,
        clock: Callable[[], float] = time.time,
        wish: Wish = "later",
        uninstalling: bool = False,
    ) -> None:
        self.edges = edges
        self.records = Records(edges.sysroot)
        self.inventory = Inventory(edges.sysroot)
        self._stopwatches = stopwatches
        self._clock = clock
        self._wish = wish
        self._uninstalling = uninstalling
        self._asked_at = None if stopwatches else time.monotonic()

    def snapshot(
        self,
        errors: list[HotplugError],
        *,
        fresh: bool = False,
        suppose: Callable[[Observation], Observation] = lambda seen: seen,
    ) -> Observation:
        """An observation, with the dry runs that its plan depends on."""
        seen, settings = suppose(self.observe(errors, fresh=fresh)), self.edges.settings
        try:
            hold, fence = dry_runs_needed(seen, settings)
            if hold:
                seen = replace(seen, holdable=self.edges.cluster(seen.kubelet).holdable(hold))
                fence = fence if seen.holdable else dry_runs_needed(seen, settings)[1]
            if fence and seen.node:
                may_taint = self.edges.cluster(seen.kubelet).may_taint(seen.node)
                seen = replace(seen, fence_kind="taint" if may_taint else "cordon")
        except ApiError as error:
            errors.append(error)
        return seen

    def observe(self, errors: list[HotplugError], *, fresh: bool = False) -> Observation:
        """An API server that is away is added to `errors`, and the rest is read all the same."""
        edges, sysroot, watches = self.edges, self.edges.sysroot, self._stopwatches
        kubelet = edges.kubelet()
        require_v2(sysroot)
        memo = self.records.memo.load(boot_id(sysroot))
        node = self._node(kubelet, errors, fresh=fresh, not_before=memo.resource_version)
        offlining = is_locked(sysroot, OFFLINING)  # before the parts, so that a no means they are all seen
        # Parts before sizes: one that comes online between the two is then counted, not waited for.
        present = self.inventory.present()
        machine = edges.machine(kubelet)
        state = recall(node, memo, machine.boot)
        offline = offline_among(sysroot, parts_to_watch(present, state), online_cpus=machine.online)
        steady = Steady()
        if watches:
            arrivals = offline - state.seen if state else offline
            steady = Steady(balloon=watches.balloon(machine), arrivals=watches.arrivals(arrivals))
        actual = actual_size(machine, state, edges.settings, settled=steady.balloon).extent
        measured = state and state.overhead is not None and state.actual.memory == actual.memory
        seen = Observation(
            now=self._clock(),
            uptime=time.monotonic(),
            machine=machine,
            kubelet=kubelet,
            kubepods=None,
            node=node,
            memo=memo,
            state=state,
            present=present,
            offline=offline,
            offlining=offlining,
            nominal_memory=None if measured else nominal_memory(sysroot, present.blocks),
            steady=steady,
            asked_at=self._asked_at,
            uninstalling=self._uninstalling,
            problems=self.records.trouble.load(machine.boot).problems,
        )
        seen = self._with_cap(self._with_kubepods(seen))
        if node and (prospect := look_ahead(edges, seen, actual, wish=self._wish, watches=watches)):
            seen = replace(seen, prospect=prospect)
        needs_pods = not state or loss(state.accepted, actual) or seen.prospect or state.cap
        return self._with_pods(seen, errors) if node and needs_pods else seen

    def _node(
        self, kubelet: Kubelet, errors: list[HotplugError], *, fresh: bool, not_before: str
    ) -> Node | None:
        """`not_before` is the version that the last pass saw: a command's, it can be ahead of the watch."""
        try:
            cluster = self.edges.cluster(kubelet)
            cached = cluster.cached_node() if self._stopwatches and not fresh else None
            behind = cached is None or is_older(cached.resource_version, not_before)
            return cached if cached and not behind else cluster.fetch_node()
        except HotplugError as error:
            if isinstance(error, InputError) and not self._stopwatches:
                raise  # a command given a bad kubeconfig changes nothing
            errors.append(error)
            return None

    def _with_kubepods(self, seen: Observation) -> Observation:
        config = seen.kubelet.config
        if not config.cgroups_per_qos:
            return seen
        group = KubepodsGroup.find(self.edges.sysroot, config)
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
            return replace(seen, cap=read_cap(self.edges.sysroot, self.edges.settings.cap_file))
        except InputError as error:
            problem = Problem(Reason.BAD_CAP, f"{error} The last good cap, if any, stays in force.")
            return replace(seen, problems=(*seen.problems, problem))

    def _with_pods(self, seen: Observation, errors: list[HotplugError]) -> Observation:
        """Only an unplug, a cap or a restart needs them. The Node is lowered with or without them."""
        try:
            mirror = self.edges.cluster().pods
            pods = mirror.items() if self._stopwatches else mirror.refresh()
            if pods is None:
                return seen
            group = KubepodsGroup.find(self.edges.sysroot, seen.kubelet.config)
            usage = group.usage(pods) if group and self.edges.settings.on_unplug == "evict" else {}
            return replace(seen, pods=tuple(pods), usage=usage)
        except HotplugError as error:
            errors.append(error)
            return seen
