"""Why the Node does not show the whole machine, each reason with its cure."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from hotplug.model.fence import TAINT_KEY
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, Parts, ResourceList
from hotplug.model.node import PAUSED, Node, Problem, Reason
from hotplug.model.resources import describe_move
from hotplug.model.text import human_bytes, printable, some
from hotplug.planning.steps import BringOnline, PatchStatus, SetKubepods, SetZone, StepFailure

ORDER_UNKNOWN = " It may fail others instead, as it admits pods created in the same second in no fixed order."

NO_TAINT_CURE = (
    "Run `hotplug install --cluster` as a cluster admin. Or set `fence: cordon`, to which some database "
    "operators react with a switchover."
)

_LACK_OF_CAPACITY = "enough capacity"


def _move(old: ResourceList, new: ResourceList, names: Collection[str]) -> str:
    return describe_move(old, {name: count for name, count in new.items() if name in names})


def paused(node: Node) -> Problem:
    cure = f"kubectl annotate node {node.name} {PAUSED}-"
    return Problem(Reason.PAUSED, f"Changes are waiting while this node is paused. To resume: `{cure}`.")


def waiting_for_kubelet(why: str) -> Problem:
    return Problem(
        Reason.WAITING_FOR_KUBELET,
        f"The machine's size is not the Node's, and {why}. Check the kubelet.",
    )


def no_policy(node: Node, kubelet_size: ResourceList, target: ResourceList) -> Problem:
    cure = (
        "Run `hotplug install --cluster` as a cluster admin, or set restart_kubelet."
        if node.version >= (1, 32)
        else "The policy needs Kubernetes 1.32 (`hotplug install --cluster`); until then set restart_kubelet "
        "or run `hotplug run --once --restart-kubelet`."
    )
    return Problem(
        Reason.NO_POLICY,
        f"The new size ({_move(kubelet_size, target, target)}) is not advertised: with no hold policy in "
        f"force the kubelet would undo it. {cure}",
    )


def fenced(kind: str) -> Problem:
    return Problem(
        Reason.FENCED,
        f"The Node is closed to the scheduler by a {kind} until the kubelet has seen its new size. "
        "That is taking longer than usual; check the kubelet's connection to the API server.",
    )


def cannot_taint() -> Problem:
    return Problem(
        Reason.FENCE_FAILED,
        f"The raise is withheld: hotplug's credentials may not set the taint {TAINT_KEY}, which keeps the "
        f"scheduler away until the kubelet has seen it. {NO_TAINT_CURE}",
    )


def raise_unconfirmed() -> Problem:
    return Problem(
        Reason.RAISE_UNCONFIRMED,
        "The kubelet did not show in time that it had seen the Node's new size, so the raise was taken back. "
        "A running daemon tries again. Check that the kubelet reaches the API server, and `hotplug status`.",
    )


def raise_deferred() -> Problem:
    return Problem(
        Reason.RAISE_DEFERRED,
        "The size keeps moving, so the next raise waits: its fence may close the Node to the scheduler "
        "for only a fifth of the time.",
    )


def step_failed(failure: StepFailure) -> Problem:
    match failure.action:
        case SetKubepods(resource):
            return Problem(
                Reason.KUBEPODS_FAILED, f"Cannot set the {resource} limits of kubepods: {failure.message}"
            )
        case BringOnline():
            return Problem(Reason.ONLINE_FAILED, f"Cannot bring online: {failure.message}")
        case SetZone():
            return Problem(Reason.ONLINE_FAILED, f"memory_zone cannot take effect: {failure.message}")
        case PatchStatus():
            return unfinished([failure.message])
        case _:
            return Problem(
                Reason.FENCE_FAILED,
                f"Cannot close or open the Node to the scheduler: {failure.message} "
                "hotplug needs the right to patch its Node, which for a taint `hotplug install --cluster` "
                f"gives. To open the Node by hand: `kubectl taint node NAME {TAINT_KEY}-`.",
            )


def static_manager(
    kubelet_size: ResourceList, actual: ResourceList, names: Collection[str], config: KubeletConfig
) -> Problem:
    memory = "the Static memory manager" if config.static_memory else "qosReserved"
    owners = sorted({"the static CPU manager" if name == CPU else memory for name in names})
    return Problem(
        Reason.STATIC_MANAGER,
        f"Growth ({_move(kubelet_size, actual, names)}) is withheld: under {' and '.join(owners)} only "
        "a restarted kubelet can use it. Run `hotplug run --once --restart-kubelet`, or set restart_kubelet.",
    )


def config_mismatch(names: Collection[str]) -> Problem:
    return Problem(
        Reason.CONFIG_MISMATCH,
        f"The kubelet's configuration does not give the allocatable {', '.join(sorted(names))} that it "
        "reports, so growth is withheld. If the configuration was edited, restart the kubelet; "
        "else check kubelet_config.",
    )


def offline_arrivals(parts: Parts) -> Problem:
    return Problem(
        Reason.OFFLINE_ARRIVALS,
        f"Arrived but offline: {parts}. Run `hotplug online`, or set online_cpus and online_memory.",
    )


def offline_at_start(blocks: IdSet, block_size: int) -> Problem:
    return Problem(
        Reason.OFFLINE_AT_START,
        f"{human_bytes(len(blocks) * block_size)} is plugged in, but was offline when hotplug first looked "
        f"({Parts(blocks=blocks)}). Run `hotplug online --all`, or `hotplug online --leave-offline` to "
        "keep it so for this boot. To have it online at each boot, add memhp_default_state=online to "
        "the kernel's command line, or set online_memory.",
    )


def resize_infeasible(reasons: Mapping[str, str]) -> Problem:
    """`reasons` has the kubelet's for each pod. A restart cures only a lack of capacity."""
    others = {pod: text for pod, text in reasons.items() if text and _LACK_OF_CAPACITY not in text}
    sentences = []
    if too_large := sorted(reasons.keys() - others.keys()):
        sentences.append(
            f"The kubelet refuses to resize {some(too_large)} in place beyond the size that it started with. "
            "Run `hotplug run --once --restart-kubelet`, which lifts that limit, or recreate the pod."
        )
    if others:
        pods = sorted(others)
        reason = printable(others[pods[0]], 200).rstrip(".")
        sentences.append(
            f'The kubelet refuses to resize {some(pods)} in place: "{reason}". '
            "Restarting it would not help. Recreate the pod with its new requests."
        )
    return Problem(Reason.POD_RESIZE_INFEASIBLE, " ".join(sentences))


def bad_cap(error: str) -> Problem:
    return Problem(Reason.BAD_CAP, f"{error} The last good cap, if any, stays in force.")


def run_unwritable(error: str) -> Problem:
    return Problem(
        Reason.RUN_UNWRITABLE,
        f"{error} hotplug works on, and keeps its records in memory. Make /run writable, or free room.",
    )


def unreadable(error: str) -> Problem:
    return Problem(
        Reason.UNREADABLE, f"hotplug cannot read this node, and so does not follow its size: {error}"
    )


def unfinished(causes: Iterable[str]) -> Problem:
    return Problem(Reason.UNFINISHED, f"Not done yet: {'; '.join(cause.rstrip('.') for cause in causes)}.")


def settling() -> Problem:
    return Problem(
        Reason.SETTLING,
        "The machine's size keeps moving, so the Node shows the least that it has lately been. "
        "Find what keeps resizing it, or run `hotplug run --once` to follow it now.",
    )


def pods_do_not_fit(pods: Sequence[str], *, may_differ: bool) -> Problem:
    return Problem(
        Reason.PODS_DO_NOT_FIT,
        f"The running pods exceed the machine or its cap, so a restarted kubelet would fail {some(pods)}."
        f"{ORDER_UNKNOWN * may_differ} Move pods away, or give the node its size back.",
    )
