import os
import stat

import pytest

from hotplug.cli.sysroot import open_sysroot
from hotplug.devices.inventory import scan
from hotplug.devices.lists import DeviceOffer
from hotplug.devices.rules import DeviceRule, Rules
from hotplug.model.errors import HotplugError
from hotplug.sim import Description, Device, KubeletSettings, SimNode

TTY = {"SUBSYSTEM": "tty"}


@pytest.fixture
def node():
    with SimNode(Description(kubelet=KubeletSettings(status_period=0))) as node:
        yield node


def look(root, *rules):
    rules = tuple(DeviceRule(**{"resource": "a.io/b"} | rule) for rule in rules)
    return scan(open_sysroot(root), Rules("rules.yaml", rules, ()))


def ids(node, **rule):
    return [device.id for device in look(node.sysroot, rule).of("a.io/b")]


def adapter(name, *, port, serial=None):
    properties = {"ID_BUS": "usb"} | ({"ID_SERIAL_SHORT": serial} if serial else {})
    links = (f"serial/by-id/usb-{serial}", f"serial/by-path/port{port}")
    return Device(name, subsystem="tty", properties=properties, links=links)


def test_every_property_and_the_path_must_match(node):
    node.devices.plug(Device("ttyUSB", 3, "tty", {"ID_MODEL": "M{n}"}, links=("modem{n}",)))
    node.devices.plug(Device("video0", None, "video4linux", {"ID_MODEL": "M1"}))
    assert ids(node, udev=TTY | {"ID_MODEL": "M[12]"}) == ["ttyUSB1", "ttyUSB2"]
    assert ids(node, path="/dev/*", udev={"DEVNAME": "/dev/vid*"}) == ["video0"]
    assert ids(node, udev={"DEVLINKS": "/dev/modem2"}) == ["ttyUSB2"]
    assert ids(node, udev=TTY | {"ID_MODEL": "M0|M2"}) == ["ttyUSB0", "ttyUSB2"]
    assert ids(node, udev={"ABSENT": "*"}) == []


def test_an_id_follows_the_device_when_the_kernel_renumbers_it(node):
    node.devices.plug(adapter("ttyUSB0", port=1, serial="A1"))
    (before,) = look(node.sysroot, {"udev": TTY}).of("a.io/b")
    node.devices.unplug("ttyUSB0")
    node.devices.plug(adapter("ttyUSB7", port=2, serial="A1"))
    (after,) = look(node.sysroot, {"udev": TTY}).of("a.io/b")
    assert before.id == after.id == "serial/by-id/usb-A1"
    assert (after.host_path, after.file) == ("/dev/serial/by-id/usb-A1", "/dev/ttyUSB7")


def test_devices_with_no_serial_or_the_same_one_go_by_their_port(node):
    for number, serial in enumerate([None, "0001", "0001"]):
        node.devices.plug(adapter(f"ttyUSB{number}", port=number, serial=serial))
    assert ids(node, udev=TTY) == [f"serial/by-path/port{number}" for number in range(3)]


def test_a_device_waits_for_udev_only_where_udev_runs(node):
    node.devices.plug(adapter("ttyUSB0", port=1, serial="A1"))
    node.tree.remove("run/udev/data")
    assert ids(node, udev=TTY) == []
    node.tree.remove("run/udev")
    assert ids(node, udev=TTY) == ["ttyUSB0"]


def test_long_names_give_short_distinct_ids(node):
    node.devices.plug(Device("d", 2, links=("disk/by-id/{n}" + "x" * 100,)))
    found = look(node.sysroot, {"path": "/dev/disk/by-id/*", "count": 1000}).of("a.io/b")
    shares = {share for device in found for share in device.shares}
    assert len(shares) == 2000
    assert max(map(len, shares)) <= 63


def test_a_device_goes_to_the_first_rule_and_only_once(node):
    node.devices.plug(Device("ttyS0", subsystem="tty", links=("ttyAlias",)))
    found = look(node.sysroot, {"path": "/dev/tty*"}, {"resource": "a.io/c", "udev": TTY}, {"path": "/dev/x"})
    assert [len(devices) for _, devices in found.matches] == [1, 0, 0]
    assert found.warnings == (
        "rules.yaml: devices[1] (a.io/c) leaves out /dev/ttyS0: devices[0] matched it first.",
        "rules.yaml: devices[2] (a.io/b) matches nothing now.",
    )


@pytest.mark.parametrize(
    "target", ["/etc/disk", "../etc/disk", "../etc/back", "shm/link", "/dev/../etc/disk"]
)
def test_a_link_out_of_dev_is_never_offered(node, target):
    node.devices.plug(Device("real"))
    node.tree.write("etc/disk", "block/8:0")
    node.tree.link("etc/back", "/dev/real")
    node.tree.link("dev/shm/link", "../real")
    node.tree.link("dev/trap", target)
    found = look(node.sysroot, {"path": "/dev/tr*"})
    assert found.of("a.io/b") == ()
    assert "leaves out /dev/trap: it leads outside /dev" in found.warnings[0]


def test_patterns_pass_over_folders_loops_plain_files_and_shared_memory(node):
    node.devices.plug(Device("dri/card0"))
    node.tree.write("dev/dri/notes", "text")
    node.tree.write("dev/dri/folder/x", "text")
    node.tree.link("dev/dri/loop", "loop")
    node.tree.link("dev/dri/dangling", "nowhere")
    node.tree.write("dev/shm/card1", "char/1:1")
    node.tree.write("etc/card2", "char/1:2")
    node.tree.link("dev/away", "../etc")
    assert ids(node, path="/dev/*/*") == ["dri/card0"]


def test_outside_a_generated_tree_only_true_device_files_count(tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/fake").write_text("char/1:3")
    try:
        os.mknod(tmp_path / "dev/null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    except PermissionError:
        pytest.skip("mknod is not allowed here")
    assert [device.id for device in look(tmp_path, {"path": "/dev/*"}).of("a.io/b")] == ["null"]


def test_more_ids_than_the_kubelet_takes_are_left_out(node):
    node.devices.plug(Device("d", 41))
    found = look(node.sysroot, {"path": "/dev/d*", "count": 1000})
    assert len(found.of("a.io/b")) == 40
    assert "at most 40000" in found.warnings[0]


def test_allocate_looks_again_before_it_refuses(node):
    offer = DeviceOffer("a.io/b", look_again=lambda: offer.update(look(node.sysroot, rule).of("a.io/b")))
    rule = {"path": "/dev/d*", "container_path": "/dev/x"}
    node.devices.plug(Device("d", 2))
    answer = offer.allocate(["d1", "d0"])
    assert [(each.host_path, each.container_path) for each in answer.devices] == [
        ("/dev/d0", "/dev/x"),
        ("/dev/d1", "/dev/x1"),
    ]
    with pytest.raises(HotplugError, match="d2 has been unplugged"):
        offer.allocate(["d2"])


def test_shares_are_spread_over_devices():
    prefer = DeviceOffer("a.io/b", look_again=list).prefer
    assert prefer(["a#2", "b", "b#2"], [], 1) == ["b"]
    assert prefer(["a", "a#2", "a#3", "b#3"], [], 3) == ["a", "b#3", "a#2"]
    assert prefer(["a", "a#2", "a#3", "b"], ["a#3"], 2) == ["a#3", "b"]
