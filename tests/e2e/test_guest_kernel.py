"""The grounds of docs/how-to/guest-memory.md: the lab's kernel alone, with a large Proxmox VM's DIMMs."""

import re
import subprocess

import pytest

from tests.e2e.machine import RUN, Machine, Variant
from tests.e2e.proxmox import qemu_arguments

INIT = """#!/busybox sh
/busybox mount -t sysfs sysfs /sys; /busybox mount -t proc proc /proc
echo "free $(/busybox grep MemFree /proc/meminfo)"
for block in /sys/devices/system/memory/memory*; do
  read -r state <$block/state; read -r zone <$block/valid_zones
  echo "block ${block##*memory} $state $zone"
done
/busybox poweroff -f
"""
pytestmark = pytest.mark.timeout(600, func_only=True)


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    Machine(Variant()).nodelab("build")
    image, root = next(RUN.parent.glob("image-trixie-*")), tmp_path_factory.mktemp("initrd")
    (root / "init").write_text(INIT)
    pack = "cp $0 .; mkdir sys proc; chmod +x init; ls | ./busybox cpio -o -H newc >.initrd"
    subprocess.run(["sh", "-ec", pack, image / "root/usr/bin/busybox"], cwd=root, check=True)

    def boot(gib, arguments):
        """Gives what the console said."""
        command = ["qemu-system-x86_64", "-M", "q35", "-cpu", "Nehalem", "-nodefaults", "-display", "none"]
        command += ["-serial", "stdio", "-no-reboot", *qemu_arguments(cores=1, cpus=1, mib=gib << 10)]
        command += ["-kernel", image / "vmlinuz", "-initrd", root / ".initrd"]
        command += ["-append", f"console=ttyS0 quiet panic=-1 {arguments}"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
        return done.stdout

    return boot


def free_mib(console):
    return int(re.search(r"free MemFree: +(\d+) kB", console)[1]) >> 10


def test_a_kernel_that_leaves_dimms_offline_has_room_to_boot_at_the_limit(boot):
    assert free_mib(boot(24, "memhp_default_state=offline")) > 450


def test_at_65_gib_only_a_kernel_that_brings_dimms_online_itself_boots(boot):
    assert "deadlocked on memory" in boot(65, "memhp_default_state=offline")
    assert free_mib(boot(65, "memhp_default_state=online")) > 60 << 10


def test_auto_movable_frees_the_first_dimms_while_proxmox_takes_the_last(boot):
    console = boot(8, "memhp_default_state=online memory_hotplug.online_policy=auto-movable")
    zones = {int(block): zone for block, zone in re.findall(r"block (\d+) online (\w+)", console)}
    dimms = [zones[block] for block in sorted(zones)][8::4]
    assert dimms == ["Movable"] * 6 + ["Normal"] * 8
