"""Which zone new memory goes to, and how much memory the kernel has for itself."""

import re
from typing import Literal

from hotplug.host.parts import auto_onlining, block_size
from hotplug.host.sysroot import Sysroot
from hotplug.model.guest_memory import KernelZone
from hotplug.model.settings import Settings

_POLICY = "/sys/module/memory_hotplug/parameters/online_policy"
_VIRTIO, _VIRTIO_MEM_ID = "/sys/bus/virtio/devices", "0x0018"


def kernel_argument(sysroot: Sysroot, name: str) -> str | None:
    """Its last value, which is empty for one that has none."""
    words = (word.partition("=") for word in (sysroot.read_optional("/proc/cmdline") or "").split())
    return {key: value for key, _, value in words}.get(name)


def has_virtio_mem(sysroot: Sysroot) -> bool:
    return any(
        sysroot.read_optional(f"{_VIRTIO}/{e}/device") == _VIRTIO_MEM_ID for e in sysroot.names(_VIRTIO)
    )


def zone_at_boot(sysroot: Sysroot) -> Literal["kernel", "movable", "auto"]:
    """Where hot-plugged memory goes at a boot. With `auto`, the kernel keeps a share for itself."""
    return _zone(sysroot, kernel_argument(sysroot, "memhp_default_state") or "online")


def zone_of_new_memory(sysroot: Sysroot, settings: Settings) -> Literal["kernel", "movable", "auto"]:
    return _zone(
        sysroot, auto_onlining(sysroot) if settings.memory_zone == "online" else settings.memory_zone
    )


def read_kernel_zone(sysroot: Sysroot, settings: Settings) -> KernelZone | None:
    """None on a kernel without memory hot-plug, or if the zones cannot be read."""
    text = sysroot.read_optional("/proc/zoneinfo") or ""
    zones = re.findall(r"^Node \d+, zone +(\w+).*? present +(\d+)$", text, re.MULTILINE | re.DOTALL)
    pages = sum(int(present) for name, present in zones if name not in ("Movable", "Device"))
    if not (pages and block_size(sysroot)):
        return None
    all_movable = "movable" in (zone_of_new_memory(sysroot, settings), zone_at_boot(sysroot))
    return KernelZone(size_bytes=pages * sysroot.page_size(), grows=not all_movable)


def _zone(sysroot: Sysroot, order: str) -> Literal["kernel", "movable", "auto"]:
    if order in ("online_movable", "online_kernel"):
        return "movable" if order == "online_movable" else "kernel"
    if sysroot.read_optional(_POLICY) == "auto-movable":
        return "auto"
    return "kernel" if kernel_argument(sysroot, "movable_node") is None else "movable"
