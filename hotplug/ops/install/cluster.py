"""`install --cluster` and `uninstall --cluster`: the hold policy, and a kubelet's right to set the fence.

The fence's roles let every kubelet patch every Node, and only the fence's policy confines them. So the roles
exist only while that policy is known to be in force: they come last, and go first.
"""

import time
from collections.abc import Callable

from hotplug.cluster import fence_rights, policy
from hotplug.cluster.api import Api
from hotplug.cluster.client import all_nodes
from hotplug.cluster.objects import objects_in
from hotplug.model.errors import HotplugError
from hotplug.model.fence import FENCE_USER, TAINT_KEY
from hotplug.model.state import Verdict
from hotplug.model.text import counted, some
from hotplug.ops.install.node import Tell

PATIENCE = 30.0
"""An API server takes up a new policy within seconds."""


def version_to_apply(api: Api) -> str:
    if version := policy.served_version(api):
        return version
    server = policy.server_version(api)
    raise HotplugError(
        f"this API server ({server[0]}.{server[1]}) does not serve MutatingAdmissionPolicy, so nothing was "
        f"changed. {policy.gate_cure(server)}"
    )


def policies_text(version: str) -> str:
    """Everything but the roles, which are not safe to apply in the same breath."""
    return f"{policy.policy_text(version)}---\n{fence_rights.policy_text()}"


def install_cluster(
    api: Api, version: str, *, did: Tell, dry_run: bool = False, patience: float = PATIENCE
) -> None:
    def apply(text: str, suffix: str = "") -> None:
        for each in objects_in(text):
            if verb := each.apply(api, dry_run=dry_run):
                did(f"{verb} {each}{suffix}")

    apply(policy.policy_text(version), f" ({version})")
    apply(fence_rights.policy_text())
    if not dry_run and not _comes_true(lambda: fence_rights.policy_denies(api), patience):
        _remove(api, fence_rights.roles_text(), did)
        raise HotplugError(
            f"the API server does not run the ValidatingAdmissionPolicy {fence_rights.POLICY_NAME}, so "
            "kubelets have no right to set hotplug's taint. Check that no kube-apiserver disables that "
            "admission plugin. Or use the chart, or set `fence: cordon` on the nodes."
        )
    apply(fence_rights.roles_text())


def policy_verdict(api: Api) -> Verdict:
    """A server whose gate is off may store the policy and never run it, so try it on a Node."""
    node = max(filter(policy.can_probe, all_nodes(api)), key=lambda each: each.version, default=None)
    if node is None:
        return Verdict(True, "The hold policy is installed. There is no Node yet to try it on.")
    if not _comes_true(lambda: policy.in_force(api, node) == "current", PATIENCE):
        message = "A hot-add will not reach the scheduler: the API server has the policy but does not run it."
        return Verdict(False, message, policy.gate_cure(policy.server_version(api)))
    return Verdict(
        True, "The hold policy is in force: on nodes with hotplug, a hot-add will reach the scheduler."
    )


def uninstall_cluster(api: Api, *, force: bool, did: Tell, note: Tell, patience: float = PATIENCE) -> None:
    if not force:
        _refuse_while_needed(api)
    _remove(api, fence_rights.roles_text(), did)
    if not _comes_true(lambda: not fence_rights.user_may_patch_nodes(api), patience):
        raise HotplugError(
            f"the user {FENCE_USER} may still patch Nodes, so the policies were kept. Remove the binding "
            "that gives it that right, and run this again."
        )
    _remove(api, fence_rights.policy_text(), did)
    if version := policy.served_version(api):
        _remove(api, policy.policy_text(version), did)
    if fenced := sorted(node.name for node in all_nodes(api) if node.has_fence_taint and not node.pod):
        note(
            f"No daemon can lift the fence of {some(fenced)} now. Once the Node has lost its fence "
            f"annotation, run `kubectl taint node NAME {TAINT_KEY}-`."
        )


def _refuse_while_needed(api: Api) -> None:
    nodes = all_nodes(api)
    # The chart has a policy of its own for its nodes.
    covered = any(name.endswith(policy.CHARTS_SUFFIX) for name in policy.installed(api))
    if held := sorted(n.name for n in nodes if n.has_hold_annotations and not (covered and n.pod)):
        raise HotplugError(
            f"{counted(len(held), 'node')} would fall back to a stale size: {some(held)}. Run `hotplug "
            "uninstall` on each first, or give --force."
        )
    if fenced := sorted(node.name for node in nodes if node.fence_kind == "taint" and not node.pod):
        raise HotplugError(
            f"{counted(len(fenced), 'node')} would stay closed to the scheduler: {some(fenced)}. Wait until "
            "the fence is lifted, or give --force."
        )


def _remove(api: Api, text: str, did: Tell) -> None:
    for each in reversed(objects_in(text)):
        if each.delete(api):
            did(f"removed {each}")


def _comes_true(check: Callable[[], bool], patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True
