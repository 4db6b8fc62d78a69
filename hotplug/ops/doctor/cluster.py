"""The API server's side: credentials, the hold policy, and the pods."""

from dataclasses import replace

from hotplug.cluster import policy as hold_policy
from hotplug.cluster.api import ApiError
from hotplug.host.cap import read_cap
from hotplug.host.probes import boot_id
from hotplug.model.node import PAUSED, PENDING, UNPLUGGED, Node, Reason
from hotplug.model.resources import describe
from hotplug.model.text import counted, some
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, fail, ok, warn
from hotplug.planning.problems import ORDER_UNKNOWN
from hotplug.planning.sizes.admission import refusals_may_differ, refused

_IN_THE_WAY = (Reason.UNREADABLE, Reason.KUBEPODS_FAILED, Reason.FENCE_FAILED, Reason.RAISE_UNCONFIRMED)


def credentials(context: DoctorContext) -> Finding:
    cluster = context.cluster(context.kubelet)
    try:
        node = (cluster.cached_node() if context.watching else None) or cluster.fetch_node()
        context.pods = [] if context.watching else cluster.pods.refresh()
    except ApiError as error:
        if error.status:
            raise
        return fail(str(error), "Check that the API server is up, and that this machine can reach it.")
    if node.boot != boot_id(context.sysroot) or not hold_policy.can_probe(node):
        return fail(
            f"the Node {node.name} was not written during this boot.",
            "Wait for the kubelet to report, or check --node-name.",
        )
    context.found_node = node
    return ok(f"{cluster.api.kubeconfig} reads the Node {node.name} and its pods.")


def policy(context: DoctorContext) -> Finding:
    node, api = context.node, context.cluster(context.kubelet).api
    if context.kubelet.config.resizes_itself:
        return ok("this kubelet needs none.")
    cure = "Run `hotplug install --cluster` as a cluster admin."
    force = context.policy = hold_policy.in_force(api, node)
    if force == "current":
        return ok("the hold policy is in force.")
    if force == "older":
        return warn(
            "the hold policy is an older one, under which a second resize can make the Node dip.", cure
        )
    if hold_policy.served_version(api) is None:
        cure = hold_policy.gate_cure(hold_policy.server_version(api))
    detail = "no hold policy is in force, so the kubelet would undo a new size."
    if context.may_restart:
        return warn(detail, cure.partition(" Where ")[0], proviso="by a restart of the kubelet")
    found = fail(detail, cure)
    return replace(found, cure=found.cure.replace("restart_kubelet", context.restart_settings))


def pods_fit(context: DoctorContext) -> Finding:
    room = context.node.resources.allocatable
    if excess := refused(context.pods, room):
        caveat = ORDER_UNKNOWN * refusals_may_differ(context.pods, room)
        return warn(
            "the pods exceed the Node's allocatable; a restarted kubelet would fail "
            f"{some([pod.label for pod in excess])}.{caveat}",
            "Move those pods away, or give the machine its size back.",
        )
    return ok(
        f"the Node's allocatable holds its {counted(sum(not p.finished for p in context.pods), 'pod')}."
    )


def limits(context: DoctorContext) -> Finding:
    node, file = context.node, context.settings.cap_file
    if node.paused:
        return fail("this node is paused.", f"Run `kubectl annotate node {node.name} {PAUSED}-`.")
    if cap := read_cap(context.sysroot, file):
        most = " and ".join(describe(name, count) for name, count in cap.amounts().items())
        return warn(f"{file} caps this node at {most}.", f"Raise the cap in {file}.", proviso=f"up to {most}")
    return ok("not paused, and no cap.")


def conditions(context: DoctorContext) -> Finding:
    return of_conditions(context.node)


def of_conditions(node: Node) -> Finding:
    raised = [each for name in (PENDING, UNPLUGGED) if (each := node.conditions.get(name)) and each.active]
    if not raised:
        return ok("neither condition is True.")
    detail = " ".join(f"{each.type} is True ({each.reason})." for each in raised)
    if node.pending_reason in _IN_THE_WAY:
        return fail(f"{PENDING} is True ({node.pending_reason}).", node.pending_message)
    return warn(detail, " ".join(each.message for each in raised))
