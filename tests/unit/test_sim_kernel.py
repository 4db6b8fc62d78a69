"""The simulated kernel, read and written as files."""

import os
import socket
import threading

import pytest

from hotplug.model.errors import InputError
from hotplug.sim import FAULTS, Description, Pod, SimNode, Write

CPU, MEMORY = "sys/devices/system/cpu", "sys/devices/system/memory"


@pytest.fixture
def node():
    with SimNode(Description(pods=(Pod("web", {"memory": "512Mi"}),))) as node:
        yield node


@pytest.fixture
def heard(node):
    def heard():
        node.machine.sync()
        node.uevents.disconnect()
        with client.makefile() as stream:
            return stream.read().splitlines()

    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(node.sysroot / ".sysroot/uevents"))
        yield heard


def total(node):
    return int(node.tree.read("proc/meminfo").split()[1]) << 10


def test_a_dimm_sends_sixteen_adds_and_sixteen_onlines(node, heard):
    node.machine.plug_memory("2Gi")
    assert total(node) == 4147974144
    blocks = [f"memory /devices/system/memory/memory{n}" for n in range(16, 32)]
    assert heard() == [f"{action} {block}" for action in ("add", "online") for block in blocks]


def test_a_cpu_counts_once_someone_writes_its_online_file(node, heard):
    node.machine.plug_cpus(1, numa=1, online=False)
    assert (node.tree.read(f"{CPU}/present"), node.tree.read(f"{CPU}/online")) == ("0-2", "0-1")
    assert not (node.sysroot / CPU / "cpu2/topology").exists()
    (node.sysroot / CPU / "cpu2/online").write_text("1\n")
    node.wait_for(lambda: node.tree.read(f"{CPU}/online") == "0-2")
    assert [line.split()[:2] for line in heard()] == [["add", "node"], ["add", "cpu"], ["online", "cpu"]]
    assert node.tree.read("sys/devices/system/node/node1/cpu2/topology/core_id") == "2"


def test_memory_follows_writes_of_its_state(node):
    [block] = node.machine.plug_memory("128Mi", online=False)
    state = node.sysroot / MEMORY / f"memory{block}/state"
    assert total(node) == 2000490496
    state.write_text("online_movable")
    node.machine.sync()
    assert (state.read_text(), state.with_name("valid_zones").read_text()) == ("online\n", "Movable\n")
    assert total(node) == 2000490496 + (128 << 20)
    state.write_text("offline")
    node.machine.sync()
    assert total(node) == 2000490496


def test_a_pinned_block_refuses_until_healed(node):
    state = node.sysroot / MEMORY / "memory15/state"
    node.machine.refuse_offline([15])
    with pytest.raises(PermissionError):
        state.write_text("offline")
    assert state.read_text() == "online\n"
    node.heal()
    state.write_text("offline")
    node.machine.sync()
    assert total(node) == 2000490496 - (128 << 20)


def test_balloon_and_virtio_mem_move_the_total_in_silence(node, heard):
    node.machine.set_balloon("512Mi")
    node.machine.set_balloon("256Mi")
    node.machine.shift_memory(-63488 << 10)
    assert total(node) == 2000490496 - (256 << 20) - (63488 << 10)
    assert node.tree.read("proc/vmstat").endswith("balloon_inflate 131072\nballoon_deflate 65536")
    assert "present  524288" in node.tree.read("proc/zoneinfo")
    assert heard() == []


def test_lost_events_never_arrive(node, heard):
    node.inject("events-lost")
    node.machine.plug_cpus(1)
    node.heal()
    node.machine.unplug_cpus(1)
    assert heard() == [f"{action} cpu /devices/system/cpu/cpu2" for action in ("offline", "remove")]


def test_a_vanished_file_comes_back_up_to_date(node):
    node.inject("sysfs-vanishes")
    node.machine.plug_cpus(1)
    assert not (node.sysroot / CPU / "online").exists()
    node.heal()
    assert (node.sysroot / CPU / "online").read_text() == "0-2\n"


def test_the_last_cpu_and_the_last_memory_cannot_go(node):
    with pytest.raises(InputError, match="one must stay"):
        node.machine.unplug_cpus(2)
    with pytest.raises(InputError, match="one must stay"):
        node.machine.unplug_memory("2Gi")
    assert node.differences() == []


def test_hooks_hear_file_writes_and_a_torn_write_is_undone(node):
    writes, path = [], f"proc/{node.pods.container('web').pid}/oom_score_adj"
    node.on_write(writes.append)
    (node.sysroot / path).write_text("871")
    node.wait_for(lambda: writes)
    (node.sysroot / path).write_text("")
    node.wait_for(lambda: node.tree.read(path) == "871")
    assert writes == [Write("file", path, "871")]


def test_a_hook_that_fails_fails_the_test():
    def write_under_a_failing_hook():
        with SimNode() as node:
            node.on_write(lambda write: pytest.fail(f"wrote {write.value}"))
            (node.sysroot / "sys/fs/cgroup/kubepods.slice/cpu.weight").write_text("5")
            node.wait_for(lambda: None)

    with pytest.raises(pytest.fail.Exception, match="wrote 5"):
        write_under_a_failing_hook()


def test_every_fault_at_once_heals(node):
    for name in FAULTS:
        node.inject(name)
    node.heal()
    assert node.differences() == []
    assert (node.api.up, node.runtime.up, node.api.policy.state) == (True, True, "current")


def test_nothing_is_left_behind(node):
    def held():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    before = held()
    with SimNode() as other:
        other.inject("kubepods-stuck")
    assert not other.sysroot.exists()
    node.wait_for(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
