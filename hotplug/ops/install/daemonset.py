"""`uninstall --daemonset`: stop a DaemonSet's pods, and leave nothing of theirs on any Node."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from hotplug.cluster import policy
from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.client import Cluster, all_nodes
from hotplug.model.errors import HotplugError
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
    nodes = all_nodes(api)
    served = [node for node in nodes if _is_of(node, daemonset)]
    unfit = {node.name: text for node in served if (text := _unfit(api, node))}
    obstacles = [*_obstacles(api, nodes, served), *(() if allow_unfit else unfit.values())]
    if obstacles and not force:
        more = f" There are {len(obstacles) - 5} more such reasons." * (len(obstacles) > 5)
        raise UnsafeError(f"nothing was changed. {' '.join(obstacles[:5])}{more} --force goes on regardless.")
    for text in dict.fromkeys((*obstacles, *unfit.values())):
        note(text)
    if dry_run:
        for node in served:
            move = describe_move(node.resources.size, node.kubelet_resources.size)
            note(f"{node.name} would fall back: {move}." if move else f"{node.name} would keep its size.")
        return
    if _stop(api, daemonset, served):
        did(f"removed the DaemonSet {daemonset}")
    for name, text in unfit.items():
        Cluster(api, name).post_event(Event("HoldReleased", text, warning=True))
    left = {node.name: node for node in all_nodes(api) if _is_of(node, daemonset)}
    for node in served:
        if node.name not in left:
            move = describe_move(node.resources.size, node.kubelet_resources.size)
            did(f"released Node {node.name}" + (f": {move}" if move else ""))
    for node in left.values():  # its pod was not running, or did not get through
        cluster = Cluster(api, node.name)
        release(cluster, lambda each: each.kubelet_resources, boot=node.boot, force=True, did=did, note=note)


def _is_of(node: Node, daemonset: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(daemonset)}-[a-z0-9]{{5}}", node.pod))


def _obstacles(api: Api, nodes: list[Node], served: list[Node]) -> Iterator[str]:
    for node in served:
        own = node.kubelet_resources
        if is_shrinking(node):
            yield f"A shrink of {node.name} is prepared: finish it, or abort it."
        elif node.has_hold_annotations and overstates(node, own):
            yield f"{node.name} would advertise more than the machine has: restart its kubelet first."
        elif own.offers_more_than(node.resources) and daemon_state(node, time.time()) != "running":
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
        f"Without its hold {node.name} has too little ({describe_move(node.resources.size, own.size)}) for "
        f"{some([pod.label for pod in excess])}. Running pods stay, but the next start of its kubelet can "
        "fail them: restart that kubelet while hotplug still runs, or drain the node before you do."
    )


def _stop(api: Api, daemonset: str, served: list[Node]) -> bool:
    """Each pod releases its own Node as it ends, as only it can fence a raise. False if there were none."""
    namespace, _, name = daemonset.partition("/")
    path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}"
    if not _exists(api, path):
        return False
    try:
        for node in served:
            _mark(api, node, leaving=True)
        api.request("DELETE", path, body={"propagationPolicy": "Foreground"})
    except BaseException:  # or the next rolling upgrade would drop their holds
        for node in served:
            with suppress(HotplugError):
                _mark(api, node, leaving=False)
        raise
    deadline = time.monotonic() + PATIENCE
    while _exists(api, path) and time.monotonic() < deadline:
        time.sleep(0.5)
    return True


def _mark(api: Api, node: Node, *, leaving: bool) -> None:
    def change(now: Node) -> NodePatch:
        return NodePatch(annotations={LEAVING: now.pod if leaving else None})

    Cluster(api, node.name).update(change)


def _exists(api: Api, path: str) -> bool:
    try:
        api.request("GET", path)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True
