"""The ways in which a correction could harm a running container.

A restarted kubelet leaves running containers alone, so any harm here would be hotplug's own. Not doing
it comes before equalling that kubelet's figures.
"""

from hotplug.model.kubelet import parse_version
from hotplug.model.pod import Container, ContainerSpec, Pod, Runtime
from hotplug.model.quantity import MIB
from hotplug.model.settings import Settings

_RUNC_TYPES = ("", "io.containerd.runc.v1", "io.containerd.runc.v2")
_MARGIN_BYTES = 32 * MIB
_SHARED_CPUS = "OPENSHIFT_SHARED_CPUS"


def highest_safe_peak(limit: int) -> int:
    """The most that a container may ever have used if its limit is to be lowered to `limit`.

    A container at its memory limit must swap a page out to take one in, so it is killed as soon as it is
    over its swap limit. One that is over `memory.high` all but stops. The margin is a quarter and 32 MiB.
    """
    return max(0, (limit - _MARGIN_BYTES) * 4 // 5)


def has_granted_devices(container: Container, pod: Pod) -> bool:
    """Whether something may have given it a device behind the runtime's back, which an update takes away."""
    if container.has_hooks or pod.labels.get("kubevirt.io") == "virt-launcher":
        return True
    if "nvidia" in (container.handler or pod.runtime_class):
        return True
    return any(map(_asks_a_hook_for_devices, container.env_names))


def update_suspends_swap(spec: ContainerSpec, pod: Pod) -> bool:
    """Whether an update leaves the container with no swap for a moment, which kills one that is swapping.

    The runtime stores "no swap" with a memory limit. runc writes that first, and the real limit last.
    """
    return bool(spec.memory_limit or pod.memory_limit)


def is_telling_variable(name: str) -> bool:
    """Whether a container with an environment variable of this name may come to harm by an update."""
    return name == _SHARED_CPUS or _asks_a_hook_for_devices(name)


def _asks_a_hook_for_devices(variable: str) -> bool:
    # Each vendor's hook has such a variable. NVIDIA's also gives old CUDA images every GPU.
    return variable.endswith("_VISIBLE_DEVICES") or variable == "CUDA_VERSION"


def update_hazard(runtime: Runtime) -> str | None:
    """Why this runtime must be sent no update; None if it is safe."""
    if runtime.name == "containerd":
        return None
    if runtime.name == "cri-o":
        if parse_version(runtime.version) >= (1, 36):
            return None
        return f"CRI-O {runtime.version} would take the container's swap away on an update; 1.36 does not"
    if runtime.name == "docker":
        return "cri-dockerd cannot update swap limits"
    return f"what an update does on the runtime {runtime.name} is not known"


def container_update_hazard(container: Container, runtime: Runtime) -> str | None:
    if _SHARED_CPUS in container.env_names:
        return "CRI-O would reset its CPU set on an update"
    return update_hazard(runtime)


def has_runc_shim(container: Container) -> bool:
    """Whether its shim is the one for runc and crun, or the runtime does not say."""
    return container.runtime_type in _RUNC_TYPES


def sandbox_reason(container: Container, pod: Pod, settings: Settings) -> str | None:
    """Why its process may not be the workload's, and must be left alone; None for an ordinary one."""
    # CRI-O lists no handler. A RuntimeClass is usually named after its own.
    kind, name = ("handler", container.handler) if container.handler else ("class", pod.runtime_class)
    if name in settings.runtime_handlers:
        return None
    if name:
        return (
            f"its runtime {kind}, {name}, may run it in a VM or sandbox as Kata and gVisor do; "
            "to have its OOM score corrected, add it to runtime_handlers"
        )
    if not has_runc_shim(container):
        return f"its runtime, {container.runtime_type}, runs it in a VM or sandbox"
    return None


def is_known_sandbox(container: Container, pod: Pod) -> bool:
    """Whether its values are surely the sandbox's own business, so that no work is left undone."""
    name = container.handler or pod.runtime_class
    return not has_runc_shim(container) or name.startswith(("kata", "gvisor", "runsc"))
