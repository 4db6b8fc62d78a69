"""`hotplug machines` and `machines prepare`: a simulated node, as a VM of the fake Proxmox."""

import json
import threading
from contextlib import ExitStack

import pytest

from hotplug.sim import Pod
from tests.contract import fake_proxmox
from tests.contract.drivers import GIB, MIB, certificate
from tests.integration.rig import Rig, hotplug

PREPARE = "machines prepare sim --max-cpus 8 --max-memory 16Gi"


class Site:
    def __init__(self, stack, folder, dimms=2, **description):
        self.rig = rig = Rig(stack, **{"cpus": 2, "max_cpus": 8, "memory": "1Gi", "pods": ()} | description)
        for _ in range(dimms):
            rig.machine.plug_memory("512Mi", online=True)
        self.server = stack.enter_context(fake_proxmox.Proxmox(*certificate(folder)))
        plain = {"sockets": 1, "cores": 2, "vcpus": None, "numa": 0, "hotplug": None}
        self.vm = self.server.machines[101] = fake_proxmox.Machine(
            smbios1=f"uuid={rig.machine.uuid}", **plain
        )
        self.vm.moved = lambda _, mib: rig.machine.plug_memory(mib * MIB)
        (folder / "token").write_text(fake_proxmox.SECRET)
        self._file = folder / "hypervisors.yaml"
        self._file.write_text(
            f"hypervisors: [{{name: pve, driver: proxmox, host: 127.0.0.1, port: {self.server.server_port}, "
            "user: resizer@pve, token_name: hotplug, token_file: token, ca_file: server.crt}]"
        )

    def run(self, words, code=0):
        where = ("--kubeconfig", self.rig.node.admin_kubeconfig, "--hypervisors", self._file)
        return hotplug(*words.split(), *where, code=code)

    def only(self, words, code=0):
        (node,) = json.loads(self.run(f"{words} -o json", code).stdout)["nodes"]
        return node


@pytest.fixture
def site(tmp_path, monkeypatch, logged):
    """`logged` keeps the daemon's log out of the commands' output."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ExitStack() as stack:
        yield lambda **description: Site(stack, tmp_path, **description)


def test_a_plain_machine_becomes_resizable(site):
    site = site(auto_online=False, settings={"online_memory": True})
    before = site.only("machines --exit-code", code=3)
    assert (before["machine"], before["host"], before["max"]) == ("k8s-1", "pve1", before["size"])
    assert (before["min"], before["reboot_safe"], len(before["missing"])) == (None, None, 3)
    assert "No daemon reports" in site.run(PREPARE, code=4).stderr

    site.rig.start()
    assert site.only(f"{PREPARE} --dry-run")["status"] == "planned"
    assert site.vm.pending == {}
    said = site.run(PREPARE).stdout
    assert "cores 2 -> 8" in " ".join(said.split())
    assert "kubectl drain sim --ignore-daemonsets\n  qm reboot 101\n  kubectl uncordon sim" in said
    assert site.only(PREPARE)["status"] == "waiting"
    assert "awaits a power cycle" in site.run("machines sim --exit-code", code=3).stdout

    site.vm.power_cycle()
    after = site.only("machines --exit-code")
    assert (after["reboot_safe"], after["missing"], after["max"]["cpus"]) == (True, [], 8)
    assert site.only(PREPARE)["status"] == "ready"
    said = site.run("resize sim --memory 3Gi").output
    assert said.index("never be given back") < said.index("Plugging in")
    assert site.vm.size() == (2, 3 * GIB)


def test_no_memory_is_added_and_no_hot_plug_turned_on_that_a_reboot_would_lose(site):
    site = site(auto_online=False, settings={"online_memory": True})
    site.rig.write("proc/1/mountinfo", "20 1 7:0 / / ro - squashfs /dev/loop0 ro\n")
    site.rig.start()
    assert "memhp_default_state=online" in site.run(PREPARE, code=4).stderr
    site.vm.config |= {"hotplug": "cpu,memory", "numa": 1}
    assert "memhp_default_state=online" in site.run("resize sim --memory +1Gi", code=4).stderr
    assert (site.only("machines")["reboot_safe"], site.server.tasks) == (False, {})


def test_hot_plug_that_somebody_has_left_pending_is_no_safe_reboot(site):
    site = site(memory="2Gi", dimms=0, auto_online=False)
    site.rig.start()
    assert site.only("machines")["reboot_safe"]
    site.vm.pending |= {"hotplug": "cpu,memory", "numa": 1}
    report = site.only("machines")
    assert not report["reboot_safe"]
    assert "Do not power-cycle it yet: its next start has only 1 GiB" in " ".join(report["missing"])
    assert "would start with only 1 GiB" in site.run("machines prepare sim --max-cpus 8", code=4).stderr


def test_an_uninstall_knows_what_a_start_that_is_only_prepared_will_need(site):
    site = site(memory="2Gi", dimms=0, auto_online=False, settings={"online_memory": True})
    site.rig.start()
    site.rig.pods.add(Pod("web", {"memory": "1200Mi"}))
    site.run(f"{PREPARE} --dry-run")
    assert "memhp_default_state" not in site.rig.run("uninstall --dry-run").output
    site.run(PREPARE)
    assert "and fail default/web" in site.rig.run("uninstall --dry-run", code=1).stderr


def test_dimms_stop_where_a_kernel_that_leaves_them_offline_might_not_boot(site):
    site = site(auto_online=False, settings={"online_memory": True})
    site.rig.start()
    assert "only to 24 GiB" in site.run("machines prepare sim --max-memory 64Gi").stdout
    site.vm.power_cycle()
    assert site.only("machines")["max"]["memory_bytes"] == 24 * GIB
    site.vm.config["memory"] = "25600"
    assert site.only("machines")["reboot_safe"] is False


def test_a_guest_that_boots_with_movable_node_is_not_prepared(site):
    site = site()
    site.rig.write("proc/cmdline", "movable_node")
    site.rig.start()
    assert "starves its kernel" in site.only(PREPARE, code=4)["error"]


def test_a_node_whose_machine_is_not_found_still_has_its_row(site):
    site = site()
    site.vm.status = "stopped"
    said = site.run("machines").stdout
    assert said.splitlines()[1].split()[:2] == ["sim", "unknown"]
    assert "sim: found no running machine" in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("machines prepare --max-cpus 4", "Give either a NODE or --selector"),
        ("machines prepare sim", "Give --max-cpus, --max-memory or both"),
        ("machines prepare sim --max-memory +4Gi", "relative size"),
        ("machines sim -l a=b", "not both"),
    ],
)
def test_a_slip_is_named_before_anything_is_asked(words, message):
    assert message in hotplug(*words.split(), code=2).stderr


def test_a_shrink_that_was_cut_short_keeps_the_node_low_while_dimms_are_still_leaving(site, monkeypatch):
    monkeypatch.setattr("hotplug.resize.drivers.proxmox._SAVE_TIMEOUT", 1)
    site = site()
    machine, gate = site.rig.machine, threading.Semaphore(0)
    for _ in range(4):
        machine.plug_memory("512Mi")
    site.vm.config |= {"memory": "4096", "hotplug": "cpu,memory", "numa": 1}
    site.vm.moved = lambda _, mib: (gate.acquire(), machine.unplug_memory(-mib * MIB))
    site.rig.start()
    site.run("resize sim --memory 2Gi --timeout 5s", code=1)
    lowered = site.rig.capacities("memory")
    gate.release()
    site.server.before = lambda _, path: path[-1] == "tasks" and gate.release()  # a DIMM for each look
    site.run("resize sim --memory 2Gi")
    assert (site.vm.size(), len(site.server.tasks)) == ((2, 2 * GIB), 1)
    assert site.rig.capacities("memory") == lowered
    assert "ResourcesLost" not in site.rig.conditions_ever_true()
