"""`uninstall --daemonset`: stop the chart's pods, and leave nothing of theirs on any Node.

The order matters. The autoscaler goes first, and no Node is released while its machine is being resized. Then
each Node is marked as `leaving`, so that its pod releases it as it ends: only that pod can fence a raise.
Last, the Nodes whose pods did not get through are released from here.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from hotplug.cluster import policy
from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster, all_nodes
from hotplug.cluster.retry import retry
from hotplug.cluster.workloads import Workload
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.hold import POLICY_NAME
from hotplug.model.node import LEAVING, Event, Node, NodePatch
from hotplug.model.resize import resize_under_way
from hotplug.model.resources import describe_move
from hotplug.model.text import some
from hotplug.ops.install.node import Tell
from hotplug.ops.install.release import UnsafeError, release
from hotplug.planning.node.release import (
    Obstacle,
    bytes_kept_by_file,
    loss_at_reboot,
    obstacles_to_release,
    stored_state,
)
from hotplug.planning.node.waiting import daemon_state

_PODS_END = 150.0
"""The pods' grace period and a little more. A pod on a node that is down never ends."""
_AUTOSCALER_ENDS = 40.0
_RESIZES_END = 30.0
_POLL = 1.0
_MOST_REASONS = 5
_CURES = {
    Obstacle.RESIZE: "Try again when it has ended.",
    Obstacle.SHRINK: "Finish it, or abort it.",
    Obstacle.OVERSTATED: "Restart its kubelet first.",
    Obstacle.UNFIT: (
        "Running pods stay, but the next start of its kubelet can fail them: restart that kubelet while "
        "hotplug still runs, or drain the node before you do."
    ),
}


@dataclass(kw_only=True, slots=True)
class _Findings:
    served: list[Node]
    reasons: list[str] = field(default_factory=list)
    """To refuse."""
    warnings: list[str] = field(default_factory=list)
    unfit: dict[str, str] = field(default_factory=dict)
    """By Node, the warning about its pods."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ChartRemoval:
    api: Api
    daemonset: str
    """NAMESPACE/NAME."""
    allow_unfit: bool
    force: bool
    clock: Clock
    did: Tell
    note: Tell

    def preview(self) -> None:
        exists, found = self._has_daemonset(), self._check()
        if not (exists or found.served):
            raise InputError(self._absence)
        self._warn(found)
        if self._has_autoscaler():
            self.note(f"The autoscaler {self._autoscaler.name} would be removed first.")
        for node in found.served:
            self.note(_foreseen(node))

    def run(self) -> None:
        exists = self._has_daemonset()
        found = self._require_safe("nothing was changed.")
        if not (exists or found.served):  # no error for Helm's hook, which may come after a run by hand
            self.note(self._absence)
        if self._has_autoscaler():
            self._autoscaler.delete()
            self.did(f"removed the autoscaler {self._autoscaler.name}")
            found = self._after_the_autoscaler()
        self._warn(found)
        if exists:
            self._stop_pods(found.served)
            self.did(f"removed the DaemonSet {self.daemonset}")
        self._sweep(found)

    @property
    def _absence(self) -> str:
        return f"there is no DaemonSet {self.daemonset}, and no Node that it has served. Check the namespace."

    @property
    def _pods(self) -> Workload:
        return Workload(self.api, self.clock, "daemonsets", self.daemonset)

    @property
    def _autoscaler(self) -> Workload:
        return Workload(self.api, self.clock, "deployments", f"{self.daemonset}-autoscaler")

    def _has_daemonset(self) -> bool:
        containers = self._pods.containers()
        if containers and not any(each.name == "HOTPLUG_POD" for one in containers for each in one.env):
            raise InputError(
                f"{self.daemonset} is not hotplug's DaemonSet, so nothing was changed. Check the name."
            )
        return bool(containers)

    def _has_autoscaler(self) -> bool:
        return any(
            each.args[:1] == ["autoscale"] and any(word.startswith("--hypervisors") for word in each.args)
            for each in self._autoscaler.containers()
        )

    def _nodes(self) -> list[Node]:
        return retry(partial(all_nodes, self.api), clock=self.clock)

    def _serves(self, node: Node) -> bool:
        return bool(re.fullmatch(rf"{re.escape(self.daemonset)}-[a-z0-9]{{5}}", node.pod))

    def _await(self, done: Callable[[], bool], patience: float) -> bool:
        deadline = self.clock.uptime() + patience
        while not done():
            if self.clock.uptime() >= deadline:
                return False
            self.clock.sleep(_POLL)
        return True

    def _check(self) -> _Findings:
        nodes, now = self._nodes(), self.clock.now()
        found = _Findings(served=[node for node in nodes if self._serves(node)])
        for node in found.served:
            own = node.kubelet_resources
            moves = own.changed_from(node.resources)
            state = stored_state(node)
            boot = state.readiness.boot_memory if state and state.readiness else None
            pods = []
            if moves or bytes_kept_by_file(node, boot):
                pods = retry(Cluster(self.api, node.name).pods.refresh, clock=self.clock)
            loss, harms = loss_at_reboot(node, boot, pods)
            if loss:
                (found.reasons if harms else found.warnings).append(loss)
            for obstacle, fact in obstacles_to_release(node, own, pods, now).items():
                text = f"{fact} {_CURES[obstacle]}"
                if obstacle is Obstacle.UNFIT:
                    found.unfit[node.name] = text
                if obstacle is not Obstacle.UNFIT or not self.allow_unfit:
                    found.reasons.append(text)
            if _would_rise(node) and daemon_state(node, now) != "running":
                found.reasons.append(
                    f"{node.name} would grow with no daemon to fence it: get its pod running first."
                )
        others = [node.name for node in nodes if node.has_hold_annotations and not node.pod]
        if others and POLICY_NAME not in retry(partial(policy.installed, self.api), clock=self.clock):
            found.reasons.append(
                f"The units on {some(others)} rely on the chart's hold policy: run "
                "`hotplug install --cluster` first."
            )
        return found

    def _resizes_have_ended(self) -> bool:
        return not any(
            self._serves(node) and resize_under_way(node, self.clock.now()) for node in self._nodes()
        )

    def _require_safe(self, outcome: str) -> _Findings:
        self._await(self._resizes_have_ended, _RESIZES_END)
        found = self._check()
        if found.reasons and not self.force:
            raise UnsafeError(" ".join((outcome, *self._refusal(found))))
        return found

    def _refusal(self, found: _Findings) -> Iterator[str]:
        yield from found.reasons[:_MOST_REASONS]
        if (more := len(found.reasons) - _MOST_REASONS) > 0:
            yield f"There are {more} more reasons; --dry-run lists them."
        only_unfit = set(found.reasons) <= set(found.unfit.values())
        flag = "--allow-unfit" if only_unfit else "--force"
        yield f"To go on regardless, run `hotplug uninstall --daemonset {self.daemonset} {flag}` as an admin."

    def _after_the_autoscaler(self) -> _Findings:
        """It may have begun another resize since the Nodes were checked."""
        outcome = "the autoscaler is removed, and `helm rollback` brings it back. Nothing else was changed."
        if not (self._await(lambda: not self._autoscaler.containers(), _AUTOSCALER_ENDS) or self.force):
            raise UnsafeError(f"{outcome} Its pods have not ended yet. Try again, or give --force.")
        return self._require_safe(outcome)

    def _warn(self, found: _Findings) -> None:
        for text in dict.fromkeys((*found.reasons, *found.warnings, *found.unfit.values())):
            self.note(text)
        if silent := [
            node.name for node in found.served if daemon_state(node, self.clock.now()) != "running"
        ]:
            self.note(
                f"No daemon reports from {some(silent)}, so an unplug there since it stopped would go unseen."
            )

    def _stop_pods(self, served: list[Node]) -> None:
        marked = []
        try:
            for node in served:
                marked.append(node.name)  # first, as a write with no answer may have landed
                self._mark(node.name, leaving=True)
            self._pods.delete()
        except BaseException as error:  # or the next rolling upgrade would drop their holds
            if still_marked := self._unmark(marked):
                raise HotplugError(
                    f"{str(error) or 'interrupted.'} {some(still_marked)} may still be marked as leaving, "
                    "and would lose the hold when the pod there next stops. Uninstall again, or run "
                    f"`kubectl annotate nodes --all {LEAVING}-`."
                ) from None
            raise
        self._await(lambda: not self._pods.containers(), _PODS_END)

    def _mark(self, name: str, *, leaving: bool) -> None:
        def change(node: Node) -> NodePatch:
            return NodePatch(annotations={LEAVING: node.pod if leaving else None})

        retry(partial(Cluster(self.api, name).update, change), clock=self.clock)

    def _unmark(self, names: list[str]) -> list[str]:
        """Gives those on which that failed."""
        still_marked = []
        for name in names:
            try:
                self._mark(name, leaving=False)
            except HotplugError:
                still_marked.append(name)
        return still_marked

    def _sweep(self, found: _Findings) -> None:
        """Release the Nodes whose pods were not running, or did not get through."""
        left = {node.name: node for node in self._nodes() if self._serves(node)}
        kept = [] if self.force else [name for name, node in left.items() if _would_rise(node)]
        self._unmark(kept)  # a mark that stays names a pod that has gone
        for node in found.served:
            if node.name not in left:
                self.did(f"released Node {node.name}" + (f": {move}" if (move := _move(node)) else ""))
        failures = []
        for name in sorted(left.keys() - kept):
            try:
                retry(partial(self._release, left[name]), clock=self.clock)
            except HotplugError as error:  # no reason to leave the others as they are
                failures.append(f"{name} was not released: {error}")
        for name in sorted(found.unfit.keys() - kept):
            event = Event("HoldReleased", found.unfit[name], warning=True)
            try:
                retry(partial(Cluster(self.api, name).post_event, event), clock=self.clock)
            except HotplugError as error:
                self.note(f"{name} got no HoldReleased event: {error}")
        if failures:
            raise HotplugError(f"{' '.join(failures[:_MOST_REASONS])} Uninstall again.")
        if kept:
            raise UnsafeError(
                f"the hold stays on {some(kept)}: the kubelet has not confirmed its larger size, and could "
                "refuse a pod. Bring the DaemonSet back with `helm rollback`, and try again; or give --force."
            )

    def _release(self, node: Node) -> None:
        release(
            Cluster(self.api, node.name),
            lambda now: now.kubelet_resources,
            boot=node.boot,
            allow_unfit=True,
            did=self.did,
            note=self.note,
        )


def _move(node: Node) -> str:
    return describe_move(node.resources.size, node.kubelet_resources.size)


def _foreseen(node: Node) -> str:
    if not (move := _move(node)):
        return f"{node.name} would keep its size."
    if _would_rise(node):
        return f"{node.name} would return to its kubelet's size, which offers more than it does now: {move}."
    return f"{node.name} would fall back: {move}."


def _would_rise(node: Node) -> bool:
    return node.kubelet_resources.offers_more_than(node.resources)
