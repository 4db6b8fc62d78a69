"""`install --cluster` and `uninstall --cluster`: the hold policy."""

import time

from hotplug.cluster import policy
from hotplug.cluster.api import Api
from hotplug.cluster.client import all_nodes
from hotplug.model.errors import HotplugError
from hotplug.model.hold import POLICY_NAME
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


def install_policy(api: Api, version: str, *, did: Tell, dry_run: bool = False) -> None:
    for verb, kind in policy.apply_policy(api, version, dry_run=dry_run):
        did(f"{verb} {kind} {POLICY_NAME} ({version})")


def policy_verdict(api: Api) -> Verdict:
    """A server whose gate is off may store the policy and never run it, so try it on a Node."""
    node = max(filter(policy.can_probe, all_nodes(api)), key=lambda each: each.version, default=None)
    if node is None:
        return Verdict(True, "The hold policy is installed. There is no Node yet to try it on.")
    deadline = time.monotonic() + PATIENCE
    while policy.in_force(api, node) != "current":
        if time.monotonic() > deadline:
            message = (
                "A hot-add will not reach the scheduler: the API server has the policy but does not run it."
            )
            return Verdict(False, message, policy.gate_cure(policy.server_version(api)))
        time.sleep(0.25)
    return Verdict(
        True, "The hold policy is in force: on nodes with hotplug, a hot-add will reach the scheduler."
    )


def uninstall_policy(api: Api, *, force: bool, did: Tell) -> None:
    # The chart has a policy of its own for its nodes.
    covered = any(name.endswith(policy.CHARTS_SUFFIX) for name in policy.installed(api))
    held = sorted(n.name for n in all_nodes(api) if n.has_hold_annotations and not (covered and n.pod))
    if held and not force:
        raise HotplugError(
            f"{counted(len(held), 'node')} would fall back to a stale size: {some(held)}. Run `hotplug "
            "uninstall` on each first, or give --force."
        )
    if version := policy.served_version(api):
        for kind in policy.delete_policy(api, version):
            did(f"removed {kind} {POLICY_NAME}")
