"""`hotplug uninstall`: refuse what would hurt, stop the daemon, release the Node, remove the files."""

import shutil
from contextlib import suppress

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.host import boot_memory, daemons
from hotplug.host.store import POD_LOCK, RUN_DIR, is_locked
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.kubelet.checkpoints import assess
from hotplug.kubelet.unit import next_kubelet
from hotplug.model.errors import HotplugError
from hotplug.model.fence import FENCE, TAINT_KEY
from hotplug.model.node import PENDING, UNPLUGGED
from hotplug.model.request import Request, Verb
from hotplug.model.resources import describe_move
from hotplug.ops.install import files
from hotplug.ops.install.node import WITHOUT_PLUGIN, Tell
from hotplug.ops.install.release import (
    UnsafeError,
    joined_cluster,
    release_line,
    release_this_node,
    require_releasable,
    resources_without_hold,
)
from hotplug.ops.install.units import DAEMON, DEVICES
from hotplug.ops.requests import RequestClient
from hotplug.ops.restart import Restarter
from hotplug.planning.node.release import (
    Obstacle,
    bytes_kept_by_file,
    is_shrinking,
    loss_at_reboot,
    own_annotations,
)
from hotplug.reconcile.node import LOCK
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.once import OneShot
from hotplug.reconcile.restart import under_way


def uninstall(
    observer: Observer,
    one_shot: OneShot,
    restarter: Restarter,
    *,
    force: bool,
    restart_kubelet: bool,
    did: Tell,
    note: Tell,
) -> None:
    sysroot = observer.sysroot
    pod_takes_over, cluster = _check(observer, force=force, restarting=restart_kubelet, note=note)
    was_running = _stop(sysroot, DAEMON, did)
    try:
        if cluster and is_shrinking(cluster.fetch_node()):
            try:
                requests = RequestClient(cluster, one_shot, observer.settings, observer.clock)
                requests.send(Request(verb=Verb.ABORT_SHRINK)).raise_failure()
                did("aborted the prepared shrink")
            except HotplugError as error:
                note(f"The prepared shrink was not undone: {error}")
        if restart_kubelet and restarter.restart_now():
            did("restarted the kubelet at the machine's size")
        if cluster:
            release_this_node(
                observer, one_shot, cluster, allow_unfenced=force, allow_unfit=force, did=did, note=note
            )
    except BaseException as error:  # Ctrl-C too
        if force and isinstance(error, ApiError) and cluster:
            note(_orphan_advice(error, cluster.node_name))
        else:
            if was_running:  # a hold must not be left unattended
                daemons.restart(sysroot, DAEMON)
                did(f"started {DAEMON} again")
            raise
    if _stop(sysroot, DEVICES, did):
        note(WITHOUT_PLUGIN)
    _remove_files(sysroot, did, note)
    if pod_takes_over:
        note("The DaemonSet's pod carries on here, with the chart's settings, so the Node is as it was.")
    else:
        if removed := boot_memory.remove_file(sysroot):
            did(removed)
        _remove_records(sysroot, did)


def preview_uninstall(
    observer: Observer, restarter: Restarter, *, force: bool, restart_kubelet: bool, would: Tell, note: Tell
) -> None:
    """Refuse as `uninstall` would, or else say what it would do."""
    sysroot = observer.sysroot
    pod_takes_over, cluster = _check(observer, force=force, restarting=restart_kubelet, note=note)
    restarts = restart_kubelet and restarter.would_restart()
    for unit in (DAEMON, DEVICES):
        if daemons.systemd_runs(sysroot) and daemons.unit_state(sysroot, unit).active != "inactive":
            would(f"would stop {unit}")
    node = cluster.fetch_node() if cluster else None
    if node and is_shrinking(node):
        would("would abort the prepared shrink")
    if restarts:
        would("would restart the kubelet at the machine's size")
    if node and node.has_hold_annotations and not restarts:
        move = describe_move(node.resources.size, resources_without_hold(observer, node).size)
        would(f"would release the hold on Node {node.name}" + (f": {move}" if move else ""))
    if node and (node.has_fence_taint or node.cordon_owner in ("fence", "unplug")):
        would(f"would lift hotplug's {'taint' if node.has_fence_taint else 'cordon'} from Node {node.name}")
    if node and (own_annotations(node) or node.conditions.keys() & {PENDING, UNPLUGGED}):
        would(f"would remove hotplug's conditions and annotations from Node {node.name}")
    for path in files.installed(sysroot):
        would(f"would remove {path}")
    if not pod_takes_over and sysroot.exists(boot_memory.PATH):
        would(f"would remove {boot_memory.PATH}")
    if pod_takes_over:
        note("The DaemonSet's pod would carry on here, with the chart's settings.")
    elif sysroot.exists(RUN_DIR):
        would(f"would remove {RUN_DIR}")


def _check(observer: Observer, *, force: bool, restarting: bool, note: Tell) -> tuple[bool, Cluster | None]:
    """Raises a refusal. Returns whether a DaemonSet's pod takes over, and the Node's cluster if none does."""
    sysroot = observer.sysroot
    pod_takes_over = is_locked(sysroot, POD_LOCK)
    cluster = None if pod_takes_over else _reach(observer, force=force, note=note)
    if pod_takes_over and files.repair_hooks(sysroot) and not force:
        raise UnsafeError(
            "the DaemonSet's pod would carry on here, but without the repair hook, so a kubelet started "
            "after a resize would crash-loop. Keep the unit on this node, or give --force."
        )
    boot = boot_memory.read_boot_memory(sysroot, observer.settings) if cluster else None
    if cluster and bytes_kept_by_file(node := cluster.fetch_node(), boot):
        loss, harms = loss_at_reboot(node, boot, cluster.pods.refresh())
        if harms and not force:
            raise UnsafeError(f"nothing was changed. {loss} Then give --force, or reboot it first.")
        if loss:
            note(loss)
    if not force:
        _require_safe(observer, cluster, restarting=restarting)
    return pod_takes_over, cluster


def _reach(observer: Observer, *, force: bool, note: Tell) -> Cluster | None:
    try:
        return joined_cluster(observer)
    except HotplugError as error:
        if not force:
            raise UnsafeError(
                f"{error} A hold would be left behind, so nothing was changed. Try again, or give --force."
            ) from None
        name = "NAME"
        with suppress(HotplugError):
            name = observer.cluster.node_name(observer.kubelets.current())
        note(_orphan_advice(error, name))
        return None


def _orphan_advice(error: HotplugError, node_name: str) -> str:
    return (
        f"The Node is as it was: {error} If it has the annotation {FENCE}, uncordon it or remove its taint "
        f"{TAINT_KEY}. To release a hold that it may have: {release_line(node_name)}"
    )


def _require_safe(observer: Observer, cluster: Cluster | None, *, restarting: bool) -> None:
    if under_way(observer.sysroot):
        raise UnsafeError("hotplug is restarting the kubelet. Try again when that has ended.")
    node = cluster.fetch_node() if cluster else None
    if restarting:  # which ends the hold, and has guards of its own
        if node:
            require_releasable(node, node.resources, (), minding={Obstacle.RESIZE, Obstacle.SHRINK})
        return
    if cluster and node:
        require_releasable(node, resources_without_hold(observer, node), cluster.pods.refresh())
    if files.repair_hooks(observer.sysroot) and (outdated := _outdated_checkpoints(observer)):
        raise UnsafeError(
            f"without repair-state the kubelet's next start would fail, over {' and '.join(outdated)}. "
            "Give --restart-kubelet, or --force."
        )


def _outdated_checkpoints(observer: Observer) -> tuple[str, ...]:
    try:
        config = next_kubelet(observer.sysroot, main_file=observer.settings.kubelet_config).config
    except HotplugError:
        return ()
    return assess(observer.sysroot, config).rewrites


def _stop(sysroot: Sysroot, unit: str, did: Tell) -> bool:
    if not daemons.systemd_runs(sysroot) or (state := daemons.unit_state(sysroot, unit)).active == "inactive":
        return False
    daemons.stop(sysroot, unit)
    did(f"stopped {unit}")
    return state.active != "failed"


def _remove_files(sysroot: Sysroot, did: Tell, note: Tell) -> None:
    paths = files.installed(sysroot)
    for path in paths:
        files.remove(sysroot, path)
        did(f"removed {path}")
    if paths and daemons.systemd_runs(sysroot):
        daemons.reload(sysroot)
    if paths and sysroot.names("/etc/hotplug"):
        note("Your own files in /etc/hotplug were kept.")


def _remove_records(sysroot: Sysroot, did: Tell) -> None:
    if sysroot.exists(RUN_DIR):
        # Our own lock of a moment ago is no news.
        used = set(sysroot.names(RUN_DIR)) - {f"{LOCK}.lock"}
        try:
            shutil.rmtree(sysroot.path(RUN_DIR))
        except OSError as error:
            raise HostError(
                f"{sysroot.path(RUN_DIR)}: cannot remove: {error.strerror}. Run as root."
            ) from None
        if used:
            did(f"removed {RUN_DIR}")
