"""Whether the Node can be fenced, and who else would react to that."""

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.deschedulers import PLUGIN, find_deschedulers
from hotplug.model.fence import CORDON_TAINT_KEY, FENCE_USER, TAINT_KEY
from hotplug.model.text import some
from hotplug.ops.doctor.context import DoctorContext
from hotplug.ops.doctor.findings import Finding, fail, ok, skip, warn
from hotplug.planning.problems import NO_TAINT_CURE


def rights(context: DoctorContext) -> Finding:
    node, setting = context.node, context.settings.fence
    if not setting:
        return warn("the fence is off, so a pod that waits for a raise can be refused.", "Set `fence: true`.")
    if setting == "cordon":
        return warn(
            "each raise cordons the Node. CloudNativePG and Zalando's Postgres operator then switch over.",
            "Run `hotplug install --cluster` as a cluster admin, and set `fence: true`.",
        )
    match context.cluster(context.kubelet).taint_right(node):
        case "own":
            return ok("these credentials may set the fence's taint.")
        case "delegated":
            return ok(f"these credentials set the fence's taint as the user {FENCE_USER}.")
        case "unconfined":
            return warn(
                f"every kubelet can patch every Node, as no policy confines the user {FENCE_USER}.",
                "Run `hotplug install --cluster` as a cluster admin, now.",
            )
        case _ if context.policy == "none" or context.kubelet.config.resizes_itself:
            return ok("no fence is needed while only the kubelet raises the Node.")
        case _:
            return fail(
                "these credentials may not set the fence's taint, so no raise is made.", NO_TAINT_CURE
            )


def descheduler(context: DoctorContext) -> Finding:
    node, setting = context.node, context.settings.fence
    if not setting:
        return ok("there is no fence for one to react to.")
    key = CORDON_TAINT_KEY if setting == "cordon" else TAINT_KEY
    return of_deschedulers(context.cluster(context.kubelet).api, node.name, key)


def of_deschedulers(api: Api, node_name: str, taint_key: str = TAINT_KEY) -> Finding:
    try:
        found = find_deschedulers(api)
    except ApiError as error:
        if error.status != 403:
            return skip(f"cannot look for one: {error}")
        return skip(
            f"needs the right to list ConfigMaps. Run `hotplug doctor {node_name}` as a cluster admin."
        )
    cure = f"Add {taint_key} to the excludedTaints of its plugin {PLUGIN}."
    if evicting := [each.config_map for each in found if each.evicts_for(taint_key)]:
        return warn(
            f"the descheduler of {some(evicting)} evicts the pods of a Node that it finds fenced.", cure
        )
    if unreadable := [each.config_map for each in found if each.rules is None]:
        return warn(f"the descheduler policy in {some(unreadable)} cannot be read.", cure)
    return ok("none evicts for the fence's taint." if found else "none was found.")
