"""Whether a node can be resized. The command and the autoscaler both go by this, and by nothing else."""

import math
from dataclasses import dataclass

from hotplug.model.machine import CPU, Parts
from hotplug.model.node import PAUSED, PENDING, Node, Reason
from hotplug.model.request import ANSWER_SECONDS
from hotplug.model.resize import RefusedError, ResizeReason
from hotplug.model.state import State
from hotplug.planning.node.waiting import SILENT_AFTER, daemon_state

_OF_THE_FENCE = (Reason.FENCE_FAILED, Reason.RAISE_UNCONFIRMED)
RETRIED = (Reason.UNREADABLE, Reason.KUBEPODS_FAILED, *_OF_THE_FENCE)
"""Failures that keep a raise from the Node while the daemon tries again. No resize begins during one."""
_MESSAGES = {
    ResizeReason.NO_DAEMON: "no daemon has run on {node}. Run `hotplug install` there.",
    ResizeReason.DAEMON_SILENT: "the daemon on {node} is not reporting. Run `hotplug doctor` there.",
    ResizeReason.DAEMON_STARTING: "the daemon on {node} is still starting. Run `hotplug doctor` there.",
    ResizeReason.PAUSED: f"{{node}} is paused. Run `kubectl annotate node {{node}} {PAUSED}-`.",
    ResizeReason.NOT_READY: "{node} is not Ready. Try again once it is.",
}


@dataclass(frozen=True, slots=True)
class Eligibility:
    """What one version of a Node says. Time alone can change the verdict, so that is asked separately."""

    obstacle: ResizeReason | None = None
    silent_at: float = math.inf
    """When its heartbeat, or its answer to a request, will be overdue."""

    def obstacle_at(self, now: float) -> ResizeReason | None:
        return ResizeReason.DAEMON_SILENT if now > self.silent_at else self.obstacle


def eligibility(node: Node) -> Eligibility:
    state, daemon = node.current_state, daemon_state(node, now=-math.inf)
    if daemon == "none":
        return Eligibility(ResizeReason.NO_DAEMON)
    if daemon != "running" or not state:
        return Eligibility(ResizeReason.DAEMON_SILENT)
    silent_at, request = node.conditions[PENDING].heartbeat + SILENT_AFTER, node.request
    if request and not (state.response and state.response.id == request.id):
        silent_at = min(silent_at, request.sent_at + ANSWER_SECONDS)
    if node.paused:
        return Eligibility(ResizeReason.PAUSED, silent_at)
    if not is_ready(node):
        return Eligibility(ResizeReason.NOT_READY, silent_at)
    return Eligibility(None if state.readiness else ResizeReason.DAEMON_STARTING, silent_at)


def is_ready(node: Node) -> bool:
    return "Ready" in node.conditions and node.conditions["Ready"].active


def refusal(node: str, obstacle: ResizeReason) -> RefusedError:
    return RefusedError(_MESSAGES[obstacle].format(node=node), obstacle)


def why_unusable(node: Node, state: State, resource: str, *, urgent: bool = False) -> str:
    """Why the kubelet would not follow a change of `resource`. An `urgent` one needs only kubepods."""
    readiness = state.readiness
    if readiness and resource not in (readiness.resizable or ()):
        return f"pods could not use the result. {readiness.verdict.message} {readiness.verdict.cure}".rstrip()
    if node.pending_reason in RETRIED and not (urgent and node.pending_reason in _OF_THE_FENCE):
        return f"{node.name} reports {node.pending_reason}: {node.pending_message}"
    return ""


def parts_of(parts: Parts, resource: str) -> Parts:
    return Parts(cpus=parts.cpus) if resource == CPU else Parts(blocks=parts.blocks)
