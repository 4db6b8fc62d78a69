"""Take everything of hotplug's off the Node, and leave it saying what its kubelet says."""

import shutil
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.cluster.retry import retry
from hotplug.host.boot_memory import remove_file
from hotplug.host.probes import boot_id
from hotplug.host.store import DAEMON_LOCK, RUN_DIR, pass_lock
from hotplug.host.sysroot import BusyError
from hotplug.kubelet.unit import next_kubelet
from hotplug.model.errors import HotplugError, NoKubeletError
from hotplug.model.fence import FENCE
from hotplug.model.hold import HOLD_ANNOTATIONS
from hotplug.model.node import LEAVING, PENDING, UNPLUGGED, Node, NodePatch
from hotplug.model.node_resources import NodeResources
from hotplug.model.pod import Pod
from hotplug.model.resources import describe_move
from hotplug.ops.install.node import Tell
from hotplug.planning.node.release import (
    Obstacle,
    obstacles_to_release,
    overstates,
    own_annotations,
    stored_state,
)
from hotplug.planning.sizes.kubelet_report import Unreported, learn_kubelet_report
from hotplug.planning.snapshot import Intent
from hotplug.reconcile.node import LOCK
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import OneShot

_CURES = {
    Obstacle.RESIZE: "Try again when it has ended, or give --force.",
    Obstacle.SHRINK: "Finish it, run `hotplug shrink abort`, or give --force.",
    Obstacle.OVERSTATED: "Give --restart-kubelet, or --force.",
    Obstacle.UNFIT: (
        "Give --restart-kubelet, so that the kubelet measures the machine again; or move pods away; or give "
        "--force."
    ),
}


class UnsafeError(HotplugError):
    """A reason to refuse, which --force overrules."""


def release_line(node_name: str) -> str:
    return f"kubectl annotate node {node_name} {' '.join(f'{name}-' for name in HOLD_ANNOTATIONS)}"


def joined_cluster(observer: Observer) -> Cluster | None:
    """None on a machine that has no Node: one that has not joined, or has left."""
    try:
        kubelet = observer.kubelets.current()
    except NoKubeletError:
        try:
            kubelet = next_kubelet(observer.sysroot)
        except HotplugError:
            return None
    own = kubelet.config.kubeconfig
    if not (observer.settings.kubeconfig or (own and observer.sysroot.exists(own))):
        return None
    cluster = observer.cluster(kubelet)
    try:
        cluster.fetch_node()
    except ApiError as error:
        if error.status != 404:
            raise
        return None
    return cluster


def resources_without_hold(observer: Observer, node: Node) -> NodeResources:
    """With no kubelet to go by, the Node as it is: the next one admits its pods again by those figures."""
    if not node.has_hold_annotations:
        return node.resources
    try:
        learnt = learn_kubelet_report(observer.observe(Intent(), []))
        return node.resources if isinstance(learnt, Unreported) else learnt
    except NoKubeletError:
        return node.resources
    except HotplugError:
        return node.kubelet_resources


def require_releasable(
    node: Node,
    resources: NodeResources,
    pods: Iterable[Pod],
    *,
    minding: Collection[Obstacle] = tuple(Obstacle),
) -> None:
    for obstacle, fact in obstacles_to_release(node, resources, pods, time.time()).items():
        if obstacle in minding:
            raise UnsafeError(f"{fact} {_CURES[obstacle]}")


def _raise_to_kubelets_size(
    observer: Observer, one_shot: OneShot, cluster: Cluster, *, force: bool, did: Tell
) -> None:
    """The end of a hold that keeps the Node low is a raise like any other, and is fenced."""

    def due(node: Node) -> bool:
        return bool(node.fence_kind) or resources_without_hold(observer, node).offers_more_than(
            node.resources
        )

    before = cluster.fetch_node()
    if not due(before):
        return
    try:
        outcome = one_shot.run_node(uninstalling=True)
        after = cluster.fetch_node()
        if due(after):
            cause = " ".join(str(each) for each in outcome.errors) or after.pending_message
            raise UnsafeError(f"the Node could not be raised to its kubelet's size. {cause} Or give --force.")
    except HotplugError:
        if force:
            return
        raise
    if move := describe_move(before.resources.size, after.resources.size):
        did(f"raised Node {after.name} to its kubelet's size: {move}")


def release_this_node(
    observer: Observer,
    one_shot: OneShot,
    cluster: Cluster,
    *,
    allow_unfenced: bool,
    allow_unfit: bool,
    did: Tell,
    note: Tell,
) -> None:
    _raise_to_kubelets_size(observer, one_shot, cluster, force=allow_unfenced, did=did)
    with pass_lock(observer.sysroot, LOCK, wait=30):
        own = partial(resources_without_hold, observer)
        release(cluster, own, boot=boot_id(observer.sysroot), allow_unfit=allow_unfit, did=did, note=note)


def leave_if_asked(observer: Observer, one_shot: OneShot, *, did: Tell, note: Tell) -> None:
    """For a pod that has been stopped. Whoever asked has checked its pods, and sees a failure on the Node."""
    cluster = observer.cluster.last
    if cluster and retry(cluster.fetch_node).annotations.get(LEAVING) == observer.settings.pod:
        # Another daemon that was standing by keeps the Node, and the records.
        with suppress(BusyError), pass_lock(observer.sysroot, DAEMON_LOCK, wait=observer.settings.tick / 2):
            retry(
                lambda: release_this_node(
                    observer, one_shot, cluster, allow_unfenced=False, allow_unfit=True, did=did, note=note
                )
            )
            if removed := remove_file(observer.sysroot):
                did(removed)
            shutil.rmtree(observer.sysroot.path(RUN_DIR), ignore_errors=True)


def release(
    cluster: Cluster,
    without_hold: Callable[[Node], NodeResources],
    *,
    boot: str,
    allow_unfit: bool,
    did: Tell,
    note: Tell,
) -> None:
    def uncordon(node: Node) -> NodePatch:
        state = stored_state(node)  # an unplug's cordon is the operator's after a reboot
        ours = ("fence", "unplug") if state and state.boot == boot else ("fence",)
        return NodePatch(
            # A kubelet's credentials may lift the taint only once its record has gone.
            annotations={FENCE: None} if node.has_fence_taint else {},
            unschedulable=False if node.cordon_owner in ours else None,
            taints=node.taints_without_fence,
        )

    def fall_back(node: Node) -> NodePatch:
        resources = without_hold(node)
        if not allow_unfit:  # pods may have come since the first look
            require_releasable(node, resources, cluster.pods.refresh(), minding={Obstacle.UNFIT})
        return NodePatch(
            resources=resources.changed_from(node.resources),
            markers=dict.fromkeys(node.markers, False),
            annotations={name: None for name in HOLD_ANNOTATIONS if name in node.annotations},
        )

    def clear(node: Node) -> NodePatch:
        return NodePatch(
            annotations=dict.fromkeys(own_annotations(node)),
            drop_conditions=tuple(name for name in (PENDING, UNPLUGGED) if name in node.conditions),
        )

    before = cluster.fetch_node()
    # The Node opens only at its final size, and while an annotation still says whose cordon it is.
    cluster.update(fall_back)
    if uncordon(before) and not uncordon(cluster.update(uncordon)):
        did(f"lifted hotplug's {'taint' if before.has_fence_taint else 'cordon'} from Node {before.name}")
    after = cluster.update(clear)
    if before.has_hold_annotations:
        move = describe_move(before.resources.size, after.resources.size)
        did(f"released the hold on Node {after.name}" + (f": {move}" if move else ""))
    if own_annotations(before) or before.conditions.keys() & {PENDING, UNPLUGGED}:
        did(f"removed hotplug's conditions and annotations from Node {after.name}")
    if overstates(before, after.resources):
        note("The kubelet advertises more than this machine has. Drain the node, and restart the kubelet.")
