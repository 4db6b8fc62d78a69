"""The kernel's own memory, and the growth that it allows."""

from types import SimpleNamespace

import pytest

from hotplug.host.sysroot import Sysroot
from hotplug.host.zones import read_kernel_zone
from hotplug.model.guest_memory import BootMemory
from hotplug.model.settings import Settings
from hotplug.planning.resizing.guest_memory import most_memory

GIB = 1 << 30
# A Proxmox guest of 4 GiB. Firmware keeps some pages of the first 1 GiB.
ZONES = {"DMA": 3998, "DMA32": 258012, "Normal": 0, "Movable": 786432, "Device": 0}
POLICY = "sys/module/memory_hotplug/parameters/online_policy"


@pytest.mark.parametrize(
    ("files", "zone", "most", "cure"),
    [
        ({"proc/cmdline": "quiet movable_node"}, "online", 5, "in place of any movable_node"),
        (
            {"proc/cmdline": "quiet movable_node"},
            "online_kernel",
            5,
            "in place of any movable_node",
        ),  # at the next boot
        ({"proc/cmdline": "memhp_default_state=online_movable"}, "online", 5, "in place of any movable_node"),
        ({}, "online_movable", 5, "reboot with memhp_default_state=online"),
        ({"proc/cmdline": "movable_node", POLICY: "auto-movable"}, "online", 20, "several steps"),
        ({}, "online", 20, "several steps"),
    ],
)
def test_a_growth_stops_before_it_starves_the_kernel(tmp_path, files, zone, most, cure):
    zoneinfo = "".join(
        f"Node 0, zone {name:>8}\n  pages free     7\n        present  {pages}\n"
        for name, pages in ZONES.items()
    )
    usual = {"proc/zoneinfo": zoneinfo, "sys/devices/system/memory/block_size_bytes": "8000000"}
    for name, text in (usual | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    kernel_zone = read_kernel_zone(Sysroot(tmp_path), Settings(memory_zone=zone))
    readiness = SimpleNamespace(boot_memory=BootMemory(onlined_by="kernel"), kernel_zone=kernel_zone)
    found, why = most_memory(SimpleNamespace(readiness=readiness), 4 * GIB)
    assert (found, cure in why) == (most * GIB, True)
