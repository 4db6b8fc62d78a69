"""`uninstall --daemonset`: stop a DaemonSet's pods, and leave nothing of theirs on any Node."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from hotplug.cluster import policy
from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.client import Cluster, all_nodes
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.hold import POLICY_NAME
from hotplug.model.node import LEAVING, Event, Node, NodePatch
from hotplug.model.resources import describe_move
from hotplug.model.text import some
from hotplug.ops.install.node import Tell
from hotplug.ops.install.release import UnsafeError, is_shrinking, overstates, release
from hotplug.planning.node.waiting import daemon_state
from hotplug.planning.sizes.admission import refused

PATIENCE = 150.0
"""The pods' grace period and a little more. A pod on a node that is down never ends."""


def uninstall_daemonset(
    api: Api, daemonset: str, *, allow_unfit: bool, force: bool, dry_run: bool, did: Tell, note: Tell
) -> None:
    exists, nodes = _exists(api, daemonset), all_nodes(api)
    served = [node for node in nodes if _is_of(node, daemonset)]
    if not (exists or served):  # no error for Helm's hook, which may come after a run by hand
        absent = f"there is no DaemonSet {daemonset}, and no Node that it has served. Check the namespace."
        if dry_run:
            raise InputError(absent)
        note(absent)
    unfit = {node.name: text for node in served if (text := _unfit(api, node))}
    obstacles = [*_obstacles(api, nodes, served), *(() if allow_unfit else unfit.values())]
    if obstacles and not (force or dry_run):
        more = f" There are {len(obstacles) - 5} more reasons; --dry-run lists them." * (len(obstacles) > 5)
        raise UnsafeError(f"nothing was changed. {' '.join(obstacles[:5])}{more} --force goes on regardless.")
    for text in dict.fromkeys((*obstacles, *unfit.values(), *_unchecked(served))):
        note(text)
    if dry_run:
        for node in served:
            note(
                f"{node.name} would fall back: {move}."
                if (move := _fall(node))
                else f"{node.name} would keep its size."
            )
        return
    if exists:
        _stop(api, daemonset, served)
        did(f"removed the DaemonSet {daemonset}")
    left = {node.name: node for node in all_nodes(api) if _is_of(node, daemonset)}
    kept = [] if force else [name for name, node in left.items() if _would_rise(node)]
    for node in served:
        if node.name not in left:
            did(f"released Node {node.name}" + (f": {move}" if (move := _fall(node)) else ""))
    for name in sorted(left.keys() - kept):  # its pod was not running, or did not get through
        cluster, boot = Cluster(api, name), left[name].boot
        release(cluster, lambda now: now.kubelet_resources, boot=boot, allow_unfit=True, did=did, note=note)
    for name in sorted(unfit.keys() - kept):
        Cluster(api, name).post_event(Event("HoldReleased", unfit[name], warning=True))
    if kept:
        raise UnsafeError(
            f"the hold stays on {some(kept)}: the kubelet has not confirmed its larger size, and could "
            "refuse a pod. Bring the DaemonSet back with `helm rollback`, and try again; or give --force."
        )


def _fall(node: Node) -> str:
    return describe_move(node.resources.size, node.kubelet_resources.size)


def _would_rise(node: Node) -> bool:
    return node.kubelet_resources.offers_more_than(node.resources)


def _unchecked(served: list[Node]) -> Iterator[str]:
    if silent := [node.name for node in served if daemon_state(node, time.time()) != "running"]:
        yield f"No daemon reports from {some(silent)}, so an unplug there since it stopped would go unseen."


def _is_of(node: Node, daemonset: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(daemonset)}-[a-z0-9]{{5}}", node.pod))


def _obstacles(api: Api, nodes: list[Node], served: list[Node]) -> Iterator[str]:
    for node in served:
        if is_shrinking(node):
            yield f"A shrink of {node.name} is prepared: finish it, or abort it."
        elif node.has_hold_annotations and overstates(node, node.kubelet_resources):
            yield f"{node.name} would advertise more than the machine has: restart its kubelet first."
        elif _would_rise(node) and daemon_state(node, time.time()) != "running":
            yield f"{node.name} would grow with no daemon to fence it: get its pod running first."
    others = [node.name for node in nodes if node.has_hold_annotations and not node.pod]
    if others and POLICY_NAME not in policy.installed(api):
        yield (
            f"The units on {some(others)} rely on the chart's hold policy: run `hotplug install --cluster` "
            "first."
        )


def _unfit(api: Api, node: Node) -> str:
    own = node.kubelet_resources
    if not own.changed_from(node.resources):
        return ""
    if not (excess := refused(Cluster(api, node.name).pods.refresh(), own.allocatable)):
        return ""
    return (
        f"Without its hold {node.name} has too little ({_fall(node)}) for "
        f"{some([pod.label for pod in excess])}. Running pods stay, but the next start of its kubelet can "
        "fail them: restart that kubelet while hotplug still runs, or drain the node before you do."
    )


def _stop(api: Api, daemonset: str, served: list[Node]) -> None:
    """Each pod releases its own Node as it ends, as only it can fence a raise."""
    try:
        for node in served:
            _mark(api, node, leaving=True)
        api.request("DELETE", _path(daemonset), body={"propagationPolicy": "Foreground"})
    except BaseException:  # or the next rolling upgrade would drop their holds
        for node in served:
            with suppress(HotplugError):
                _mark(api, node, leaving=False)
        raise
    deadline = time.monotonic() + PATIENCE
    while _exists(api, daemonset) and time.monotonic() < deadline:
        time.sleep(0.5)


def _mark(api: Api, node: Node, *, leaving: bool) -> None:
    def change(now: Node) -> NodePatch:
        return NodePatch(annotations={LEAVING: now.pod if leaving else None})

    Cluster(api, node.name).update(change)


def _path(daemonset: str) -> str:
    return "/apis/apps/v1/namespaces/{}/daemonsets/{}".format(*daemonset.split("/"))


def _exists(api: Api, daemonset: str) -> bool:
    try:
        found = api.request("GET", _path(daemonset))
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    if b'"HOTPLUG_POD"' not in found:
        raise InputError(f"{daemonset} is not hotplug's DaemonSet, so nothing was changed. Check the name.")
    return True
