"""A reboot keeps the size, on a kernel that leaves hot-plugged memory offline."""

import re

import pytest

from hotplug.ops.install.release import leave_if_asked
from hotplug.sim import Pod
from tests.integration.test_pod import LEAVING, POD, cluster, uninstall  # noqa: F401

FILE = "etc/tmpfiles.d/hotplug-memory.conf"
ARGUMENT = "memhp_default_state=online"
BIG = Pod("big", {"memory": "3Gi"})
ROOT = "20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/vda rw\n"


@pytest.fixture
def grown(build):
    def grow(*, virtio_mem=False):
        rig = build(auto_online=False, settings={"online_memory": True}, pods=())
        blocks = rig.machine.plug_memory("2Gi", virtio_mem=True) if virtio_mem else None
        rig.machine.online_memory(blocks or ())
        rig.start()
        rig.blocks = blocks or rig.machine.plug_memory("2Gi")
        rig.wait_for(lambda: boot_memory(rig).get("bytes_at_stake") == 2 << 30)
        rig.node.wait_converged()
        return rig

    return grow


def boot_memory(rig):
    return rig.state().get("readiness", {}).get("boot_memory", {})


def reboot_check(rig):
    return next(each for each in rig.json("doctor", code=None)["checks"] if each["name"] == "reboot")


@pytest.mark.parametrize("virtio_mem", [False, True])
def test_the_kubelet_measures_the_grown_machine_with_no_daemon_there(grown, virtio_mem):
    rig = grown(virtio_mem=virtio_mem)
    rig.pods.add(BIG)
    before = rig.capacity("memory")
    rig.stop()
    rig.node.reboot()
    assert (rig.capacity("memory"), rig.pods.get("big").phase) == (before, "Running")


def test_the_last_movable_dimms_stay_movable_as_far_as_the_kernel_keeps_a_fifth(build):
    settings = {"online_memory": True, "memory_zone": "online_movable"}
    rig = build(memory="1Gi", auto_online=False, settings=settings, pods=())
    rig.start()
    _, *last = (rig.machine.plug_memory("2Gi") for _ in range(3))
    rig.wait_for(lambda: boot_memory(rig).get("bytes_at_stake") == 6 << 30)
    text = (rig.node.sysroot / FILE).read_text()
    blocks = re.findall(r"/memory(\d+)/state[ -]+online_movable", text)
    assert list(map(int, blocks)) == [*last[0], *last[1]]
    assert text.rindex("online_movable") < text.index("PNP0C80")


def test_the_file_is_ready_for_a_boot_that_newly_leaves_movable_dimms_to_it(build):
    rig = build(settings={"online_memory": True, "memory_zone": "online_movable"}, pods=())
    rig.start()
    rig.wait_for(lambda: (rig.node.sysroot / FILE).exists())
    assert boot_memory(rig)["onlined_by"] == "kernel"


def test_memory_that_somebody_took_offline_stays_so_when_the_daemon_starts_again(grown):
    rig = grown()
    rig.stop()
    rig.machine.offline_memory(rig.blocks[-1:])
    rig.start()
    rig.wait_for(lambda: boot_memory(rig).get("bytes_at_stake") == 15 * (128 << 20))
    assert rig.machine.memory.offline == {rig.blocks[-1]}


@pytest.mark.parametrize(
    ("files", "setting", "written", "status"),
    [
        ({}, True, True, "ok"),
        ({}, False, False, "warn"),
        ({"proc/cmdline": f"quiet {ARGUMENT}"}, True, False, "ok"),
        ({"boot/config-6.1": "CONFIG_MEMORY_HOTPLUG_DEFAULT_ONLINE=y"}, False, False, "ok"),
        (
            {"boot/config-6.1": "CONFIG_X=y", "sys/devices/system/memory/auto_online_blocks": "online"},
            False,
            False,
            "warn",
        ),
        ({"etc/udev/rules.d/40.rules": 'SUBSYSTEM=="memory", ATTR{state}="online"'}, False, False, "ok"),
        ({"proc/1/mountinfo": ROOT}, True, True, "ok"),
        ({"proc/1/mountinfo": ROOT.replace("rw,", "ro,")}, True, False, "warn"),
        ({"proc/1/mountinfo": ROOT + "21 20 0:9 / /etc rw - tmpfs tmpfs rw\n"}, True, False, "warn"),
        ({"etc/tmpfiles.d": "A file is in the folder's place."}, True, False, "warn"),
    ],
)
def test_the_daemon_knows_beforehand_whether_a_reboot_is_safe(build, files, setting, written, status):
    rig = build(auto_online=False, settings={"online_memory": setting}, pods=())
    for name, text in ({"proc/sys/kernel/osrelease": "6.1"} | files).items():
        rig.write(name, text)
    rig.start()
    assert ((rig.node.sysroot / FILE).exists(), reboot_check(rig)["status"]) == (written, status)
    for command in ("status", "doctor"):
        assert (ARGUMENT in rig.from_laptop(command, code=None).stdout) == (status == "warn")


@pytest.mark.parametrize("paused", [True, False])
def test_neither_a_paused_daemon_nor_a_dry_run_writes_the_file(build, paused):
    rig = build(auto_online=False, settings={"online_memory": True}, pods=())
    if paused:
        rig.api.annotate("hotplug.internal/paused", "true")
    daemon = rig.start(wait=False, dry_run=not paused)
    rig.wait_for(lambda: daemon._loops.readiness.last)
    assert not (rig.node.sysroot / FILE).exists()


def test_turning_the_setting_off_keeps_the_file_only_while_memory_depends_on_it(grown):
    rig = grown()
    rig.stop()
    rig.configure(online_memory=False)
    rig.start()
    rig.wait_for(lambda: not rig.state().get("stopped") and rig.state().get("readiness"))
    rig.stop()
    assert (rig.node.sysroot / FILE).exists()
    rig.machine.unplug_memory(rig.blocks)
    rig.start()
    rig.wait_for(lambda: not (rig.node.sysroot / FILE).exists())


def test_an_uninstall_removes_the_file_unless_pods_need_that_memory(grown):
    rig = grown()
    rig.pods.add(BIG)
    rig.stop()
    rig.node.reboot()  # after which no hold stands in the way
    refusal = rig.run("uninstall", code=1).stderr
    assert ("default/big" in refusal, ARGUMENT in refusal) == (True, True)
    assert (rig.node.sysroot / FILE).exists()
    rig.pods.delete("big")
    assert f"removed /{FILE}" in rig.run("uninstall").stdout
    assert not (rig.node.sysroot / FILE).exists()


def test_the_charts_uninstall_does_the_same(cluster):  # noqa: F811
    rig = cluster(auto_online=False, pods=())
    rig.start(pod=POD, online_memory=True)
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: boot_memory(rig).get("bytes_at_stake") == 2 << 30)
    rig.node.wait_converged()
    rig.pods.add(BIG)
    assert ARGUMENT in uninstall(rig, "--allow-unfit", code=1).stderr
    rig.api.annotate(LEAVING, POD)
    rig.stop()
    (wiring := rig.wiring(pod=POD)).cluster()
    leave_if_asked(wiring.observer, wiring.one_shot, did=print, note=print)
    assert not (rig.node.sysroot / FILE).exists()
