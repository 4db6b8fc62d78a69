"""One pass over the machine. Losses reach the Node before kubepods is written, and growth after."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from msgspec import structs

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import CONFLICT_TRIES
from hotplug.host.cgroups import KubepodsGroup
from hotplug.host.parts import bring_online
from hotplug.host.store import pass_lock
from hotplug.host.sysroot import HostError
from hotplug.host.systemd import Line
from hotplug.model.errors import HotplugError
from hotplug.model.idset import NONE
from hotplug.model.node import UNPLUGGED, Event, Node, NodePatch, Problem, Reason
from hotplug.model.resources import Figures
from hotplug.model.state import STATE, Known
from hotplug.model.stored import encode
from hotplug.planning.changes import Change, Skipped
from hotplug.planning.conditions import events_between
from hotplug.planning.kubepods import RESOURCE_OF_FILE
from hotplug.planning.machine import MachinePlan, figure_changes, patch_through_policy, plan_machine
from hotplug.planning.observation import Observation
from hotplug.reconcile.head_start import HeadStart
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.restart import launch

LOCK = "machine"


@dataclass(kw_only=True, slots=True)
class MachineOutcome:
    seen: Observation
    plan: MachinePlan
    """The last that was made, so its problems include what went wrong in this pass."""
    applied: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    errors: list[HotplugError] = field(default_factory=list)
    coming: dict[str, str] | None = None
    """The Node's figures if a patch that has had no answer lands."""


class MachinePass:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._edges = observer.edges

    def preview(self, *, suppose: Callable[[Observation], Observation] = lambda seen: seen) -> MachineOutcome:
        """Observe and plan, and change nothing. `suppose` alters the observation, for a what-if."""
        errors: list[HotplugError] = []
        seen = self._probed(suppose(self._observer.observe(errors)), errors)
        return MachineOutcome(seen=seen, plan=self._plan(seen), errors=errors)

    def run(self, *, daemon: str = "", wait: float = 30, ahead: HeadStart | None = None) -> MachineOutcome:
        """`daemon` is a version to announce; `wait` is how long to wait for another process's pass.

        Only the daemon gives `ahead`.
        """
        applied: list[Change] = []
        events: list[Event] = []
        with pass_lock(self._edges.sysroot, LOCK, wait=wait):
            for attempt in range(1, CONFLICT_TRIES + 1):
                errors: list[HotplugError] = []
                if ahead and attempt == 1 and (draft := ahead.take()):
                    seen, plan = draft
                else:
                    seen = replace(self._observe(applied, errors, fresh=attempt > 1), daemon=daemon)
                    plan = self._plan(seen)
                outcome = MachineOutcome(seen=seen, plan=plan, applied=applied, events=events, errors=errors)
                try:
                    self._apply(outcome, ahead)
                    break
                except ApiError as error:  # a conflict: the plan was made from an outdated Node
                    if attempt == CONFLICT_TRIES:
                        errors.append(error)
            self._remember(outcome)
        return outcome

    def _plan(self, seen: Observation) -> MachinePlan:
        return plan_machine(seen, self._edges.settings)

    def _observe(self, applied: list[Change], errors: list[HotplugError], *, fresh: bool) -> Observation:
        """Parts come online first, since that changes everything else that there is to see."""
        seen = self._observer.observe(errors, fresh=fresh)
        if not seen.offline or not (plan := self._plan(seen)).online:
            return seen
        shrink, zone = plan.sizes.state.shrink, self._edges.settings.memory_zone
        movable = shrink.movable if shrink else NONE
        failures = bring_online(self._edges.sysroot, plan.online, zone=zone, movable=movable)
        errors.clear()
        seen = self._observer.observe(errors)
        if failures:
            return _with_problem(seen, Problem(Reason.ONLINE_FAILED, f"Cannot bring online: {failures[0]}"))
        applied += [change for change in plan.changes if change.kind == "machine"]
        return seen

    def _probed(
        self, seen: Observation, errors: list[HotplugError], plan: MachinePlan | None = None
    ) -> Observation:
        if hold := (plan or self._plan(seen)).probe:
            try:
                return replace(seen, holdable=self._edges.cluster().holdable(hold))
            except HotplugError as error:
                errors.append(error)
        return seen

    def _probe(self, outcome: MachineOutcome) -> None:
        self._replan(outcome, self._probed(outcome.seen, outcome.errors, outcome.plan))

    def _apply(self, outcome: MachineOutcome, ahead: HeadStart | None) -> None:
        # Only a daemon is sure to come back, should a write without a dry run need undoing.
        first, direct = outcome.plan, patch_through_policy(outcome.seen, outcome.plan) if ahead else None
        if not direct:
            self._probe(outcome)
        writes: dict[str, list[Change]] = {}
        for change in outcome.plan.changes:
            if change.kind == "cgroup":
                writes.setdefault(RESOURCE_OF_FILE[change.field], []).append(change)
        known = outcome.seen.memo.known
        if writes and not (known and known.kubelet == outcome.seen.kubelet.process):
            self._remember_ahead(outcome)  # what was learnt from kubepods, before writing over it
        if writes and outcome.plan.lowers:
            lowering = self._plan(replace(outcome.seen, blocked=outcome.seen.blocked.union(writes)))
            self._publish(outcome, lowering)
            self._replan(outcome, outcome.seen, force=True)
        line = ahead.line if ahead else None
        if line and direct:
            line.meanwhile = lambda: self._expect(outcome, first.patch.figures)
        for resource, changes in writes.items():
            self._write_kubepods(outcome, resource, changes, line)
        if direct and outcome.plan is first:
            self._publish_through_policy(outcome, direct)
        elif direct:  # kubepods has failed, so this is no plain growth after all
            outcome.coming = None
            self._probe(outcome)
        plan = outcome.plan
        if self._publish(outcome, plan) and self._send(outcome, plan.cordon):
            outcome.applied += [change for change in plan.changes if change.field == "unschedulable"]
            self._evict(outcome)
            self._restart(outcome)

    def _replan(self, outcome: MachineOutcome, seen: Observation, *, force: bool = False) -> None:
        if force or seen is not outcome.seen:
            outcome.seen, outcome.plan = seen, self._plan(seen)

    def _write_kubepods(
        self, outcome: MachineOutcome, resource: str, changes: list[Change], line: Line | None
    ) -> None:
        seen = outcome.seen
        try:
            group = KubepodsGroup.find(self._edges.sysroot, seen.kubelet.config)
            if group is None:
                raise HostError("the cgroup has gone.")
            values = {change.field: str(change.desired) for change in changes}
            group.write(values, page_size=seen.machine.page_size, line=line)
            outcome.applied += changes
        except HostError as error:
            problem = Problem(
                Reason.KUBEPODS_FAILED, f"Cannot set the {resource} limits of kubepods: {error}"
            )
            self._replan(outcome, _with_problem(replace(seen, blocked=seen.blocked | {resource}), problem))

    def _publish(self, outcome: MachineOutcome, plan: MachinePlan) -> bool:
        if plan.probe or not self._send(outcome, plan.patch):
            return False
        outcome.applied += [c for c in plan.changes if c.kind == "node" and c.field != "unschedulable"]
        return True

    def _publish_through_policy(self, outcome: MachineOutcome, patch: NodePatch) -> None:
        """The plan that follows has nothing left to write, unless the policy has left something out."""
        plan, before = outcome.plan, outcome.seen.node
        if not (plan.probe and before and self._send(outcome, patch, coming=plan.patch.figures)):
            return
        shown = (outcome.seen.node or before).figures
        outcome.applied += figure_changes(before, shown)
        self._replan(outcome, replace(outcome.seen, holdable=plan.probe.held_in(shown)))

    def _send(self, outcome: MachineOutcome, patch: NodePatch, *, coming: Figures | None = None) -> bool:
        before = outcome.seen.node
        if before is None or not patch:
            return before is not None
        if any(isinstance(error, ApiError) and not error.status for error in outcome.errors):
            return False  # one timeout in a pass is enough
        if patch.figures:
            self._expect(outcome, patch.figures if coming is None else coming)
        try:
            after = self._edges.cluster(outcome.seen.kubelet).patch(before, patch)
        except HotplugError as error:
            if isinstance(error, ApiError) and error.status == 409:
                raise
            outcome.errors.append(error)
            return False
        outcome.coming = None
        outcome.events += events_between(before, after)
        outcome.seen = _with_node(outcome.seen, after)
        return True

    def _expect(self, outcome: MachineOutcome, figures: Figures) -> None:
        """Before the patch, so that a SIGKILL and a lost annotation together lose nothing."""
        if (node := outcome.seen.node) and (coming := {**node.figures, **figures}) != outcome.coming:
            outcome.coming = coming
            self._remember_ahead(outcome)

    def _evict(self, outcome: MachineOutcome) -> None:
        for pod in outcome.plan.evict:
            try:
                evicted = self._edges.cluster().evict(pod)
            except HotplugError as error:
                outcome.errors.append(error)
                return
            if not evicted:  # and the pods behind it are more important still
                waiting = Skipped(pod.label, f"a disruption budget forbids evicting {pod.label} for now")
                outcome.plan = replace(outcome.plan, skipped=(*outcome.plan.skipped, waiting))
                return
            outcome.applied += [c for c in outcome.plan.changes if (c.kind, c.name) == ("pod", pod.label)]
            outcome.events.append(
                Event(UNPLUGGED, f"Evicted {pod.label}, which no longer fits.", warning=True)
            )

    def _restart(self, outcome: MachineOutcome) -> None:
        plan, node, unit = outcome.plan.restart, outcome.seen.node, outcome.seen.kubelet.unit
        if not (plan.start and unit and node and node.state):
            return
        record = plan.start
        try:
            launch(self._edges, unit, record)
            outcome.applied += plan.changes
        except HostError as error:
            record = structs.replace(record, outcome="failed", message=str(error))
        # Should this write be lost, the unit makes it before it stops anything.
        state = structs.replace(node.state, restart=record)
        self._send(outcome, NodePatch(annotations={STATE: encode(state)}))

    def _remember_ahead(self, outcome: MachineOutcome) -> None:
        with suppress(HostError):  # a full /run must not hold the Node up; the pass's end reports it
            self._remember(outcome)

    def _remember(self, outcome: MachineOutcome) -> None:
        seen, stale = outcome.seen, outcome.plan.sizes.stale
        node, memo = seen.node, seen.memo
        if node is None:
            return
        if node.state and node.state.boot == seen.machine.boot:
            memo = structs.replace(
                memo, state=node.state, paused=node.paused, resource_version=node.resource_version
            )
        if stale and seen.kubelet.process:
            shown = (dict(node.figures), *filter(None, [outcome.coming]))
            known = Known(kubelet=seen.kubelet.process, stale=dict(stale), shown=shown)
            memo = structs.replace(memo, known=known)
        outcome.seen = replace(seen, memo=memo)
        self._observer.records.memo.save(seen.machine.boot, memo)
        if stale and not outcome.plan.sizes.misread:
            self._edges.confirm_kubelet(seen.kubelet, seen.machine.boot)


def _with_problem(seen: Observation, problem: Problem) -> Observation:
    return replace(seen, problems=(*seen.problems, problem))


def _with_node(seen: Observation, node: Node) -> Observation:
    return replace(seen, node=node, state=node.state or seen.state)
