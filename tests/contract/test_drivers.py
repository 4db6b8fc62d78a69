"""Each driver's contract and its hypervisor's traps, on fakes. tests/e2e has libvirt, QEMU and vcsim."""

import json
import sys
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from hotplug.model.errors import InputError
from hotplug.model.vm import HypervisorError, NodeIdentity, UnfinishedError
from hotplug.sim import Description, SimNode, control
from tests.contract import fake_proxmox, fake_vsphere
from tests.contract.drivers import GIB, MIB, Bench, DriverContract, certificate, configured, pair, to
from tests.integration.resizing import Resizer
from tests.integration.rig import Rig

ON_PROXMOX = NodeIdentity(node="n", provider_id="", system_uuid=fake_proxmox.UUID.upper())
ON_VSPHERE = NodeIdentity(node="n", provider_id="", system_uuid=fake_vsphere.GUEST_UUID)


def program(script):
    return configured(f"driver: command, command: {json.dumps([sys.executable, '-ISc', script])}")()


class TestCommand(DriverContract):
    @pytest.fixture
    def bench(self):
        with SimNode(Description(max_cpus=8)) as node:
            listener, machine = control.serve(node, lambda: None), node.machine
            command = json.loads(node.hypervisors_file.read_text())["hypervisors"][0]["command"]
            yield Bench(
                connect=configured(f"driver: command, command: {json.dumps(command)}"),
                node=NodeIdentity(node="sim", provider_id="", system_uuid=machine.uuid),
                size=lambda: (len(machine.cpus.numa), len(machine.memory.numa) * 128 * MIB),
            )
            listener.stop()

    def test_the_program_gets_one_argument_and_json_and_by_default_cannot_shrink(self, tmp_path):
        log, answer = (
            tmp_path / "log",
            {"cpus": 2, "memory_bytes": GIB, "max_cpus": 4, "max_memory_bytes": GIB},
        )
        note = f"import sys; print(sys.argv[1:], input(), file=open('{log}', 'a'))"
        driver = program(f"{note}; print('{json.dumps(answer)}')")
        (vm,) = driver.find(NodeIdentity(node="a; b", provider_id="x://1", system_uuid="u"))
        driver.resize(vm, to(3, GIB), timeout=30)
        node = '"node":"a; b","provider_id":"x://1","system_uuid":"u"'
        assert log.read_text().splitlines() == [
            f"['get'] {{{node}}}",
            f"""['set'] {{{node},"cpus":3,"memory_bytes":{GIB}}}""",
        ]
        assert (vm.cpus.least, vm.memory.least) == (2, GIB)

    @pytest.mark.parametrize(
        ("script", "message"),
        [
            ("raise SystemExit('no \\x1b[2J such\\nhost')", r"failed: no \\x1b\[2J such host\.$"),
            ("print('two')", "must print null, or JSON"),
            ("print('{\"cpus\": 0}')", r"\$.cpus"),
            ("pass", "must print null, or JSON"),
        ],
    )
    def test_what_a_program_gets_wrong_is_said_plainly(self, script, message):
        with pytest.raises(HypervisorError, match=message):
            program(script).find(ON_PROXMOX)

    def test_a_set_that_never_ends_may_still_happen(self, bench):
        (vm,) = bench.connect().find(bench.node)
        with pytest.raises(UnfinishedError):
            program("import signal; signal.pause()").resize(vm, to(1, GIB), timeout=0.1)

    def test_a_missing_program_is_bad_input(self, tmp_path):
        with pytest.raises(InputError, match="No such file"):
            configured(f"driver: command, command: [{tmp_path}/none]")().find(ON_PROXMOX)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


class TestProxmox(DriverContract):
    @pytest.fixture
    def server(self, tls, monkeypatch):
        monkeypatch.setenv("PVE_TOKEN", fake_proxmox.SECRET)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with fake_proxmox.Proxmox(*tls) as server:
            server.fields = (
                f"driver: proxmox, host: 127.0.0.1, port: {server.server_port}, user: resizer@pve, "
                "token_name: hotplug, token_env: PVE_TOKEN"
            )
            yield server

    @pytest.fixture
    def bench(self, server, tls):
        return Bench(
            connect=configured(f"{server.fields}, ca_file: {tls[0]}"),
            node=ON_PROXMOX,
            size=server.vm.size,
            next_start=lambda: server.vm.size(pending=True),
        )

    def test_a_vmid_counts_only_with_the_uuid_and_tells_clones_apart(self, server, driver):
        server.machines[102] = fake_proxmox.Machine(name="clone")
        server.machines[103] = stopped = fake_proxmox.Machine(name="stopped")
        stopped.status = "stopped"

        def names(**fields):
            return [vm.name for vm in driver.find(replace(ON_PROXMOX, **fields))]

        assert (
            names()
            == names(provider_id=f"proxmox://{fake_proxmox.UUID}", system_uuid="")
            == ["k8s-1", "clone"]
        )
        assert names(provider_id="proxmox://east/102") == ["clone"]
        assert names(provider_id="proxmox://west/100") == []

    def test_pending_values_are_not_taken_for_applied(self, server, driver):
        del server.vm.config["vcpus"]
        server.vm.config["memory"], server.vm.pending = "current=3072", {"memory": "8192", "name": "later"}
        (vm,) = driver.find(ON_PROXMOX)
        assert (pair(vm.size), pair(vm.next_start)) == ((8, 3 * GIB), (8, 8 * GIB))
        driver.save(vm, vm.size)
        assert server.vm.pending == {"name": "later"}

    @pytest.mark.parametrize(
        ("options", "cure"),
        [({"hotplug": "disk,network,usb"}, "power-cycle"), ({"lock": "backup"}, "backup")],
    )
    def test_a_machine_that_would_not_change_has_no_range(self, server, driver, options, cure):
        server.vm.config |= options
        (vm,) = driver.find(ON_PROXMOX)
        assert (vm.cpus.least, vm.cpus.most, vm.memory.least, vm.memory.most) == (2, 2, 2 * GIB, 2 * GIB)
        assert cure in vm.cpus.why_no_more
        assert cure in vm.memory.why_no_less

    def test_the_steps_double_and_the_ceiling_follows_the_address_bits(self, server, driver):
        server.vm.config |= {"memory": "18432", "balloon": 4096}
        (vm,) = driver.find(ON_PROXMOX)
        asked = (1.1, 16.6, 17.1, 49, 49.5, 113.5, 240)
        assert [vm.memory.round_up(int(n * GIB)) / GIB for n in asked] == [1.5, 17, 18, 49, 51, 117, 241]
        assert (vm.memory.least, vm.memory.most) == (4 * GIB, 512 * GIB)
        assert [(each.slot, each.size_bytes) for each in vm.dimms[-2:]] == [(31, 512 * MIB), (32, GIB)]
        server.vm.config["cpu"] = "x86-64-v3,phys-bits=46"
        assert driver.read(vm).memory.most == 4096 * GIB

    def test_memory_that_guests_have_not_touched_is_not_free(self, server, driver, tls):
        server.machines[100].config["memory"] = str(200 << 10)
        assert driver.find(ON_PROXMOX)[0].host_free_memory == 54 * GIB
        with closing(configured(f"{server.fields}, ca_file: {tls[0]}, overcommit: true")()) as generous:
            assert generous.find(ON_PROXMOX)[0].host_free_memory == 250 * GIB

    def test_an_edit_that_comes_between_is_not_overwritten(self, server, driver):
        (vm,) = driver.find(ON_PROXMOX)
        server.before = lambda method, _: method == "POST" and server.vm.config.update(vcpus=6)
        with pytest.raises(HypervisorError, match="checksum mismatch"):
            driver.resize(vm, to(3, 2 * GIB), timeout=30)
        assert server.vm.size()[0] == 6

    def test_it_follows_a_migration_and_a_task_that_does_not_end_is_unfinished(self, server, driver):
        (vm,) = driver.find(ON_PROXMOX)
        server.vm.host, server.tasks_end = "pve2", False
        with pytest.raises(UnfinishedError, match="still running"):
            driver.resize(vm, to(3, 2 * GIB), timeout=0)
        assert driver.read(vm).host == "pve2"

    @pytest.mark.filterwarnings("ignore:Unverified HTTPS")
    def test_tls_is_verified_unless_the_file_says_otherwise_and_no_error_has_the_secret(
        self, server, monkeypatch
    ):
        with pytest.raises(HypervisorError, match=r"self.signed certificate\. Name its CA"):
            configured(server.fields)().find(ON_PROXMOX)
        trusting = configured(f"{server.fields}, verify_tls: false")
        assert trusting().find(ON_PROXMOX)
        for pasted in ("an-old-secret", "an-old-secret ", "resizer@pve!hotplug=an-old-secret"):
            monkeypatch.setenv("PVE_TOKEN", pasted)
            with pytest.raises(HypervisorError, match=r"401.*hotplug=\*\*\*\. Check the token"):
                trusting().find(ON_PROXMOX)

    def test_a_node_whose_second_dimm_sticks_ends_true_with_nothing_pending(self, server, bench):
        with ExitStack() as stack:
            rig = Rig(stack, memory="1Gi", pods=())
            machine = rig.machine
            for _ in range(4):
                machine.plug_memory("512Mi")
            server.vm.config |= {"memory": "3072", "smbios1": f"uuid={machine.uuid}"}
            server.vm.sticks_at, server.vm.moved = 2560, lambda _, mib: machine.unplug_memory(-mib * MIB)
            sim = Resizer(rig, stack).start()
            result = sim.call(memory=1900 * MIB, driver=bench.connect(), settle=0.1)
            assert result.target.memory_bytes == 2 * GIB
            assert str(result.error).endswith("the size that the machine really has: 2 CPUs and 2.5 GiB.")
            assert (server.vm.pending, sim.size) == ({}, (2, 2560 * MIB))
            sim.assert_true_and_open()


class TestVsphere(DriverContract):
    @pytest.fixture
    def machine(self):
        return fake_vsphere.Machine()

    @pytest.fixture
    def bench(self, machine):
        return Bench(
            connect=lambda: fake_vsphere.driver_for(machine),
            node=ON_VSPHERE,
            size=machine.size,
            shrinks=False,
        )

    def test_the_uuid_is_tried_both_ways_and_every_running_copy_is_found(self):
        machines = [fake_vsphere.Machine(f"vm-{n}") for n in range(3)]
        machines[2].runtime.powerState = "poweredOff"
        for fields in (
            {},
            {"system_uuid": fake_vsphere.BIOS_UUID},
            {"system_uuid": "", "provider_id": f"vsphere://{fake_vsphere.BIOS_UUID}"},
        ):
            found = fake_vsphere.driver_for(*machines).find(replace(ON_VSPHERE, **fields))
            assert [vm.name for vm in found] == ["vm-0", "vm-1"]

    @pytest.mark.parametrize(
        ("config", "resource", "most", "cure"),
        [
            ({"cpuHotAddEnabled": False}, "cpus", 2, "enable CPU Hot Add"),
            ({"memoryHotAddEnabled": False}, "memory", 4 * GIB, "enable Memory Hot Plug"),
            ({"memory": 2048}, "memory", 3 * GIB, "give it over 3 GiB"),
            ({}, "memory", 64 * GIB, "Power-cycle"),
        ],
    )
    def test_each_ceiling_names_its_cure(self, config, resource, most, cure):
        (vm,) = fake_vsphere.driver_for(fake_vsphere.Machine(**config)).find(ON_VSPHERE)
        assert getattr(vm, resource).most == most
        assert cure in getattr(vm, resource).why_no_more
        assert (vm.cpus.round_up(3), vm.host_free_memory) == (4, 88 * GIB)

    def test_an_edit_that_comes_between_or_a_busy_machine_is_a_failure(self, machine, driver):
        (vm,) = driver.find(ON_VSPHERE)
        machine.before_task = lambda: setattr(machine.config, "changeVersion", "someone else's")
        with pytest.raises(HypervisorError, match=r"concurrent modification\. Something else"):
            driver.resize(vm, to(4, 4 * GIB), timeout=30)
        machine.busy = True
        with pytest.raises(HypervisorError, match="already in progress"):
            driver.resize(vm, to(4, 4 * GIB), timeout=30)
        assert machine.size() == (2, 4 * GIB)
