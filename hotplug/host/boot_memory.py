"""Have hot-plugged memory online at the next boot, before any kubelet measures the machine.

Some kernels leave DIMMs and virtio-mem offline at boot. A kubelet that starts then fails the pods that
no longer fit, and the daemon starts too late to prevent that. So it leaves a file for systemd-tmpfiles,
which runs before every ordinary service. The file needs no program of ours, and acts only at boot, so it
never touches memory that somebody has taken offline since.
"""

import gzip
import os
import re
import zlib
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from hotplug.host.daemons import systemd_runs
from hotplug.host.layout import read_layout
from hotplug.host.onlining import onlining_rule
from hotplug.host.parts import AUTO_ONLINE, BLOCKS, Inventory, auto_onlining, block_size
from hotplug.host.probes import CPUS
from hotplug.host.sysroot import HostError, Sysroot, replace_file
from hotplug.host.zones import has_virtio_mem, kernel_argument, zone_at_boot
from hotplug.model.guest_memory import MOVABLE_PER_KERNEL, ONLINE_ARGUMENT, BootMemory
from hotplug.model.idset import IdSet
from hotplug.model.settings import Settings

PATH = "/etc/tmpfiles.d/hotplug-memory.conf"
_HEADER = "# Written by hotplug for online_memory. At boot, it brings hot-plugged memory online.\n"
_ACPI = "/sys/bus/acpi/devices"
_SLOTS = [f"/sys/devices/LNXSYSTM:*/{'*/' * depth}PNP0C80:*" for depth in range(1, 5)]
"""Where a DIMM's slot may be. systemd-tmpfiles lists no folder through a link, such as those in _ACPI."""
_ALL_BLOCKS = f"{BLOCKS}/memory*/state"
_MOUNT = re.compile(r"^(?:\S+ ){4}(\S+) (\S+) (?:\S+ )*?- (\S+)", re.MULTILINE)
"""A mount's point, options and type."""
_FORGETFUL = ("tmpfs", "ramfs", "overlay")
"""The file systems on which an immutable host keeps an /etc that it makes anew at each boot."""
_ADD_ARGUMENT = f"Add {ONLINE_ARGUMENT} to the kernel's command line, and reboot the node once it is drained."


def keep_file(sysroot: Sysroot, settings: Settings) -> str:
    """Write or remove the file, as the settings ask. Returns what it did, if anything. Raises HostError."""
    if not block_size(sysroot) or not _keeps_files(sysroot):
        return ""
    # Whoever wants movable DIMMs may have the next boot leave them to the file, which must be there by then.
    if _kernel_onlines(sysroot) and not _wants_movable_dimms(sysroot, settings):
        return remove_file(sysroot)
    if not settings.online_memory:
        # Pods may depend on it, and a setting is easily lost in an upgrade.
        return "" if sysroot.exists(PATH) and _may_be_needed(sysroot) else remove_file(sysroot)
    text = _text(sysroot, settings)
    if sysroot.read_optional(PATH) == text.strip():
        return ""
    replace_file(sysroot.path(PATH), text.encode())
    return f"wrote {PATH}"


def remove_file(sysroot: Sysroot) -> str:
    """Returns what it did, if anything."""
    try:
        os.unlink(sysroot.link_path(PATH))
    except OSError as error:
        if not sysroot.exists(PATH):
            return ""
        raise HostError(f"{sysroot.path(PATH)}: cannot remove: {error.strerror}.") from None
    return f"removed {PATH}"


def read_boot_memory(sysroot: Sysroot, settings: Settings) -> BootMemory | None:
    """None on a kernel without memory hot-plug."""
    if not block_size(sysroot):
        return None
    facts = partial(BootMemory, all_movable=zone_at_boot(sysroot) == "movable")
    if _kernel_onlines(sysroot):
        return facts(onlined_by="kernel")
    if onlining_rule(sysroot, "memory"):
        return facts(onlined_by="udev")
    facts = partial(facts, bytes_at_stake=hotplugged_bytes(sysroot))
    if not _keeps_files(sysroot):
        return facts(cure=_ADD_ARGUMENT)
    if all(f" {target} " in (sysroot.read_optional(PATH) or "") for target in _targets(sysroot)):
        return facts(onlined_by="hotplug")
    if settings.online_memory:
        return facts(cure=f"Run the daemon, which writes {PATH} if it may; or boot with {ONLINE_ARGUMENT}.")
    return facts(cure=f"Set `online_memory: true`, or boot with {ONLINE_ARGUMENT}.")


def hotplugged_bytes(sysroot: Sysroot) -> int:
    """The online memory that is in DIMMs or virtio-mem."""
    layout = read_layout(sysroot, Inventory(sysroot).present().blocks)
    return len(layout.movable | layout.kernel) * layout.block_size


def keeps_movable(sysroot: Sysroot, settings: Settings) -> bool:
    """Whether the file brings the DIMMs that are movable now online as movable again."""
    comes_first = _keeps_files(sysroot) and not (_kernel_onlines(sysroot) or onlining_rule(sysroot, "memory"))
    return comes_first and _wants_movable_dimms(sysroot, settings)


def _wants_movable_dimms(sysroot: Sysroot, settings: Settings) -> bool:
    return settings.online_memory and settings.memory_zone == "online_movable" and not has_virtio_mem(sysroot)


def _may_be_needed(sysroot: Sysroot) -> bool:
    """A machine with no slots may have been prepared to get them, and DIMMs, at its next start."""
    layout = read_layout(sysroot, Inventory(sysroot).present().blocks)
    return bool(layout.movable | layout.kernel) or not layout.is_known


def _text(sysroot: Sysroot, settings: Settings) -> str:
    movable = _movable_blocks(sysroot) if _wants_movable_dimms(sysroot, settings) else IdSet()
    orders = [(f"{BLOCKS}/memory{block}/state", "online_movable") for block in movable]
    # Never online_movable for all: a Proxmox guest's kernel would be left with 1 GiB, whatever its size.
    zone = "online_kernel" if settings.memory_zone == "online_kernel" else "online"
    orders += [(target, zone) for target in _targets(sysroot)]
    # `!` is only at boot, and `-` lets pass the error for a block that is online already.
    return _HEADER + "".join(f"w!- {target} - - - - {order}\n" for target, order in orders)


def _movable_blocks(sysroot: Sysroot) -> IdSet:
    """Those of the last movable DIMMs, which leave first, as far as the kernel keeps its share."""
    present, blocks = Inventory(sysroot).present().blocks, IdSet()
    layout = read_layout(sysroot, present)
    most = len(present) * MOVABLE_PER_KERNEL // (MOVABLE_PER_KERNEL + 1)
    for dimm in reversed(layout.dimms):
        if not dimm.blocks - layout.movable and len(blocks) + len(dimm.blocks) <= most:
            blocks |= dimm.blocks
    return blocks


def _targets(sysroot: Sysroot) -> list[str]:
    if not has_virtio_mem(sysroot):
        return [f"{slot}/physical_node*/state" for slot in _SLOTS] if _finds_slots(sysroot) else [_ALL_BLOCKS]
    # Its driver adds blocks for a while, so the kernel must take over for those that come later.
    if sysroot.exists(f"{CPUS}/cpu0/configure"):  # on s390x, any offline memory is standby memory
        return [AUTO_ONLINE]
    return [AUTO_ONLINE, _ALL_BLOCKS]


def _finds_slots(sysroot: Sysroot) -> bool:
    """Whether _SLOTS match every slot that the machine has."""
    names = (name for name in sysroot.names(_ACPI) if name.startswith("PNP0C80:"))
    places = (PurePath(os.path.realpath(sysroot.path(f"{_ACPI}/{name}"))) for name in names)
    return all(any(place.match(slot.lstrip("/")) for slot in _SLOTS) for place in places)


def _kernel_onlines(sysroot: Sysroot) -> bool:
    """From its start. Its present setting is the last resort, as anyone may have changed that since."""
    if argument := kernel_argument(sysroot, "memhp_default_state"):
        return argument.startswith("online")
    if config := _kernel_config(sysroot):
        pattern = r"^CONFIG_(MEMORY_HOTPLUG_DEFAULT_ONLINE|MHP_DEFAULT_ONLINE_TYPE_ONLINE\w*)=y"
        return bool(re.search(pattern, config, re.MULTILINE))
    return auto_onlining(sysroot) != "offline" and AUTO_ONLINE not in (sysroot.read_optional(PATH) or "")


def _kernel_config(sysroot: Sysroot) -> str:
    release = sysroot.read_optional("/proc/sys/kernel/osrelease")
    for name in (f"/boot/config-{release}", f"/usr/lib/modules/{release}/config"):
        with suppress(HostError):
            if text := sysroot.read_optional(name):
                return text
    with suppress(OSError, EOFError, zlib.error), gzip.open(sysroot.path("/proc/config.gz")) as file:
        return file.read().decode(errors="replace")
    return ""


def _keeps_files(sysroot: Sysroot) -> bool:
    """Whether the file would be there at the next boot, and be read."""
    if not systemd_runs(sysroot):
        return False
    mounts = _MOUNT.findall(sysroot.read_optional("/proc/1/mountinfo") or "")
    above = [each for each in mounts if PATH.startswith(f"{each[0].rstrip('/')}/")]
    # Of two mounts at one point, the later hides the earlier.
    _, options, kind = max(reversed(above), key=lambda each: len(each[0]), default=("", "", ""))
    return kind not in _FORGETFUL and "ro" not in options.split(",")
