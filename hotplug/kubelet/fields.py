"""The meaning of a merged KubeletConfiguration."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from hotplug.model.documents import convert
from hotplug.model.errors import InputError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import NEWEST_KNOWN, KubeletConfig, Threshold, gate_enabled
from hotplug.model.machine import CPU, MEMORY, STORAGE
from hotplug.model.node_resources import parse_quantity
from hotplug.model.quantity import parse_whole
from hotplug.model.settings import Duration

T = TypeVar("T")
_Scalar = str | int | float
_SIGNALS = {"memory.available": MEMORY, "nodefs.available": STORAGE}
_MOST_CPUS = 1 << 16
_DEFAULT = KubeletConfig()


class _Swap(msgspec.Struct, rename="camel"):
    swap_behavior: str = ""


class _ReservedMemory(msgspec.Struct, rename="camel"):
    numa_node: int = 0
    limits: dict[str, _Scalar] = {}


class _Fields(msgspec.Struct, rename="camel"):
    kube_reserved: dict[str, _Scalar] = {}
    system_reserved: dict[str, _Scalar] = {}
    qos_reserved: dict[str, _Scalar] = {}
    eviction_hard: dict[str, _Scalar] = {}
    eviction_soft: dict[str, _Scalar] = {}
    feature_gates: dict[str, bool] = {}
    reserved_cpus: str | int = msgspec.field(default="", name="reservedSystemCPUs")
    reserved_memory: list[_ReservedMemory] = []
    enforce_node_allocatable: list[str] | None = None
    cgroup_root: str = ""
    cgroup_driver: str = ""
    cgroups_per_qos: bool = msgspec.field(default=True, name="cgroupsPerQOS")
    max_pods: int = 0
    pods_per_core: int = 0
    cpu_manager_policy: str = ""
    cpu_manager_policy_options: dict[str, str | bool] = {}
    memory_manager_policy: str = ""
    memory_swap: _Swap = msgspec.field(default_factory=_Swap)
    fail_swap_on: bool = True
    memory_throttling_factor: float | None = None
    container_runtime_endpoint: str = ""
    node_status_update_frequency: _Scalar = ""
    rotate_certificates: bool = False
    cert_dir: str = msgspec.field(default="/var/lib/kubelet/pki", name="flag:certDir")
    ignore_eviction: bool = msgspec.field(default=False, name="flag:ignoreEviction")
    root_dir: str = msgspec.field(default="", name="flag:rootDir")
    kubeconfig: str = msgspec.field(default="", name="flag:kubeconfig")
    hostname_override: str = msgspec.field(default="", name="flag:hostnameOverride")


def interpret(document: Mapping[str, Any], *, source: str) -> KubeletConfig:
    fields = convert(document, _Fields, source=source)

    def read(place: str, parse: Callable[..., T], *arguments: object) -> T:
        try:
            return parse(*arguments)
        except ValueError as error:
            raise InputError(f"{source}: {place}: {error}") from None

    reserved: dict[str, int] = {}
    for name, table in (("kubeReserved", fields.kube_reserved), ("systemReserved", fields.system_reserved)):
        for resource in (CPU, MEMORY, STORAGE):
            if resource in table:
                count = read(f"{name}.{resource}", parse_quantity, resource, str(table[resource]))
                reserved[resource] = reserved.get(resource, 0) + count
    reserved_cpus = read("reservedSystemCPUs", IdSet.parse, str(fields.reserved_cpus), _MOST_CPUS)
    if reserved_cpus:
        reserved[CPU] = len(reserved_cpus) * 1000
    gates, soft = fields.feature_gates, fields.eviction_soft.get("memory.available")
    return KubeletConfig(
        reserved=reserved,
        eviction={
            resource: read(f"evictionHard.{signal}", _threshold, str(fields.eviction_hard[signal]))
            for signal, resource in _SIGNALS.items()
            if signal in fields.eviction_hard
        },
        soft_memory_eviction=read("evictionSoft.memory.available", _threshold, str(soft)) if soft else None,
        ignore_eviction=fields.ignore_eviction,
        reserved_cpus=reserved_cpus,
        enforce_pods=fields.enforce_node_allocatable is None or "pods" in fields.enforce_node_allocatable,
        max_pods=fields.max_pods or _DEFAULT.max_pods,
        pods_per_core=fields.pods_per_core,
        cgroups_per_qos=fields.cgroups_per_qos,
        cgroup_driver=fields.cgroup_driver or _DEFAULT.cgroup_driver,
        cgroup_root=fields.cgroup_root or _DEFAULT.cgroup_root,
        limited_swap=fields.memory_swap.swap_behavior == "LimitedSwap",
        fail_swap_on=fields.fail_swap_on,
        throttling_factor=fields.memory_throttling_factor,
        qos_reserved_memory=MEMORY in fields.qos_reserved
        and gate_enabled(gates, "QOSReserved", NEWEST_KNOWN),
        static_cpus=fields.cpu_manager_policy == "static",
        cpu_policy_options={name: str(on).lower() for name, on in fields.cpu_manager_policy_options.items()},
        static_memory=fields.memory_manager_policy == "Static",
        reserved_memory={
            entry.numa_node: {
                name: read(f"reservedMemory.limits.{name}", parse_whole, text)
                for name, text in entry.limits.items()
            }
            for entry in fields.reserved_memory
        },
        gates=gates,
        status_period=_status_period(fields.node_status_update_frequency),
        root_dir=fields.root_dir or _DEFAULT.root_dir,
        cri_endpoint=fields.container_runtime_endpoint or _DEFAULT.cri_endpoint,
        kubeconfig=fields.kubeconfig or None,
        rotated_certificate=f"{fields.cert_dir}/kubelet-client-current.pem"
        if fields.rotate_certificates
        else None,
        hostname_override=fields.hostname_override.strip().lower() or None,
    )


def _status_period(text: _Scalar) -> float:
    """kubeadm writes `0s` for the default. It only paces the fence, so no spelling is worth an error."""
    try:
        return float(Duration.parse(text))
    except ValueError:
        return _DEFAULT.status_period


def _threshold(text: str) -> Threshold:
    if not text.endswith("%"):
        return Threshold(quantity=parse_whole(text))
    if text in ("0%", "100%"):  # only these exact spellings switch it off
        return Threshold()
    try:
        percent = float(text[:-1])
    except ValueError:
        percent = -1
    if not 0 <= percent <= 100:
        raise ValueError(f'"{text}" is not a percentage. Write it like 5% or 7.5%.')
    return Threshold(percent=percent)
