"""The Proxmox driver's contract and Proxmox's traps, on a fake."""

import subprocess
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from hotplug.model.errors import InputError
from hotplug.model.preparation import Headroom
from hotplug.model.resize import RefusedError
from hotplug.model.vm import (
    HypervisorError,
    LoginRefusedError,
    MachineError,
    MachineGoneError,
    NodeIdentity,
    SizeChangedError,
    UnfinishedError,
)
from hotplug.resize.drivers.proxmox import ProxmoxDriver
from tests.contract import fake_proxmox
from tests.contract.drivers import GIB, MIB, Bench, DriverContract, certificate, configured, entry, pair, to
from tests.integration.resizing import Resizer
from tests.integration.rig import Rig

PLAIN = {
    "cores": 2,
    "vcpus": None,
    "numa": 0,
    "hotplug": None,
    "memory": "8192",
    "net0": "virtio=BC:24:11:00:00:01",
}
ROOM = Headroom(max_cpus=15, max_memory_bytes=64 * GIB)
ON_PROXMOX = NodeIdentity(node="n", provider_id="", system_uuid=fake_proxmox.UUID.upper())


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
            node = replace(ON_PROXMOX, **fields)
            found = [vm.name for vm in driver.find(node)]
            assert found == [each.name for each in driver.list_machines().matching(node)]
            return found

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
        assert driver.read(vm).memory.most == 1024 * GIB  # all that the host has

    @pytest.mark.parametrize(
        ("fields", "memory", "options", "spare", "cure"),
        [
            ("", {"available": 26}, {}, 21, "`overcommit` for test in hypervisors.yaml to a higher ratio"),
            ("overcommit: 1.5", {"available": 26}, {}, 26, "check_free_memory: false"),
            ("overcommit: 1.125", {"available": 26}, {}, 25, "1.125 times"),
            ("overcommit: true", {"available": 26}, {}, 26, "whatever `overcommit` allows"),
            ("", {"used": 14}, {}, 18, "check_free_memory"),  # Proxmox 8, with a full page cache
            ("", {"available": 2}, {}, 2, "ZFS"),
            ("check_free_memory: false", {"available": 2}, {}, 21, "overcommit"),
            ("", {"available": 2}, {"hugepages": "2"}, 21, "overcommit"),
        ],
    )
    def test_a_hosts_spare_memory(self, server, tls, fields, memory, options, spare, cure):
        """Of 32 GiB, VMs were promised 10. Containers with limits of 32 GiB use 1."""
        server.host_memory = {
            name: n * GIB for name, n in ({"total": 32, "free": 1, "used": 6} | memory).items()
        }
        server.machines[100].config["memory"], server.machines[100].status = "8192", "paused"
        server.containers = [{"vmid": 200 + n, "maxmem": 4 * GIB, "mem": 128 * MIB} for n in range(8)]
        server.vm.config |= options
        with closing(configured(f"{server.fields}, ca_file: {tls[0]}, {fields}")()) as driver:
            (vm,) = driver.find(ON_PROXMOX)
        assert vm.host_free_memory == spare * GIB
        assert cure in vm.host_memory_advice

    def test_a_growth_counts_against_its_host_before_the_clusters_list_has_it(self, server, driver):
        server.host_memory["available"] = server.host_memory["total"]
        server.pvestatd()
        (vm,) = driver.find(ON_PROXMOX)
        driver.resize(vm, to(vm, 2, 14 * GIB), timeout=30)
        assert driver.read(vm).host_free_memory == vm.host_free_memory - 12 * GIB

    def test_a_task_that_outlived_its_client_is_pending_and_is_waited_for(self, server, driver):
        server.vm.config["memory"], gate = "4096", threading.Semaphore(1)
        server.vm.moved = lambda *_: gate.acquire()
        server.start_task(101, {"memory": "2048"})
        (vm,) = driver.find(ON_PROXMOX)
        assert vm.pending
        with pytest.raises(UnfinishedError, match="earlier task"):
            driver.resize(vm, to(vm, 2, 2 * GIB), timeout=0)
        server.before = lambda *_: gate.release()
        driver.resize(vm, to(vm, 2, 2 * GIB), timeout=30)
        vm = driver.read(vm)
        assert (pair(vm.size), vm.pending, len(server.tasks)) == ((2, 2 * GIB), False, 1)

    def test_a_task_that_takes_the_lock_just_before_ours_leaves_the_change_unfinished(self, server, driver):
        (vm,) = driver.find(ON_PROXMOX)
        begun, gate, server.lock_timeout = threading.Event(), threading.Event(), 0
        server.vm.moved = lambda *_: (begun.set(), gate.wait())
        server.before = lambda method, _: (
            method == "POST" and server.start_task(101, {"memory": "1024"}) and begun.wait()
        )
        with pytest.raises(UnfinishedError, match="Another task"):
            driver.resize(vm, to(vm, 2, GIB), timeout=30)
        gate.set()

    @pytest.mark.parametrize("memory", [3 * GIB, 1536 * MIB])
    def test_a_balloon_that_equals_the_memory_does_not_become_a_floor(self, server, driver, memory):
        server.vm.config["balloon"] = 2048
        (vm,) = driver.find(ON_PROXMOX)
        assert (vm.memory.least, vm.warnings) == (GIB, ())
        driver.resize(vm, to(vm, 2, memory), timeout=30)
        assert (server.vm.size(), "balloon" in server.vm.config) == ((2, memory), False)

    def test_a_balloon_below_the_memory_stays_and_is_warned_of(self, server, driver):
        server.vm.config["balloon"] = 1536
        (vm,) = driver.find(ON_PROXMOX)
        driver.resize(vm, to(vm, 2, 3 * GIB), timeout=30)
        assert "balloons k8s-1 down to 1.5 GiB" in driver.read(vm).warnings[0]

    def test_the_limits_that_the_api_hides_are_named_when_they_strike(self, server, driver):
        server.vm.config["net0"], server.vm.address_bits = "virtio=BC:24:11:00:00:01,bridge=vmbr0", 39
        (vm,) = driver.find(ON_PROXMOX)
        with pytest.raises(MachineError, match="address bits of its host's CPU"):
            driver.resize(vm, to(vm, 2, 241 * GIB), timeout=30)
        with pytest.raises(MachineError, match="max_mem_regions=509"):
            driver.resize(vm, to(vm, 2, 49 * GIB), timeout=30)

    def test_cpus_stop_where_the_next_start_has_no_room(self, server, driver):
        server.vm.pending["cores"] = 2
        assert driver.find(ON_PROXMOX)[0].cpus.most == 4

    def test_a_listing_reads_each_vm_once_for_as_long_as_it_runs(self, server, driver):
        server.machines |= {n: fake_proxmox.Machine(smbios1=f"uuid={n}") for n in range(102, 160)}
        first = driver.list_machines()
        assert len(server.calls) == 1 + 60
        assert driver.list_machines() == first
        assert len(server.calls) == 2 + 60
        server.vm.config["smbios1"], server.vm.started = "uuid=new", server.vm.started + 3000
        assert driver.list_machines().matching(ON_PROXMOX) == []

    def test_a_vmid_that_is_now_another_machines_is_not_touched(self, server, driver):
        (vm,) = driver.find(ON_PROXMOX)
        server.machines[101] = fake_proxmox.Machine(smbios1="uuid=another")
        with pytest.raises(MachineGoneError, match="another UUID"):
            driver.resize(vm, to(vm, 3, 2 * GIB), timeout=30)
        assert not server.tasks

    @pytest.mark.parametrize(("state", "calls"), [("dead", 1), ("offline", 0), ("silent", 1)])
    def test_a_dead_host_holds_up_no_other(self, server, tls, state, calls):
        for vmid in range(50, 61):
            server.machines[vmid] = fake_proxmox.Machine(smbios1=f"uuid={vmid}")
            server.machines[vmid].host = "pve2"
        gate = threading.Event()
        if state == "silent":
            server.before = lambda _, path: "pve2" in path and gate.wait()
        else:
            getattr(server, state).add("pve2")
        with closing(ProxmoxDriver(entry(f"{server.fields}, ca_file: {tls[0]}"), call_timeout=2)) as driver:
            assert [vm.name for vm in driver.find(ON_PROXMOX)] == ["k8s-1"]
            assert sum("pve2" in each for each in server.calls) == calls
            with pytest.raises(MachineError, match="pve2"):
                driver.find(replace(ON_PROXMOX, system_uuid="50"))
        gate.set()

    def test_a_plain_vm_is_prepared_for_its_next_start_and_then_grows(self, server, driver):
        vm = server.machines[101] = fake_proxmox.Machine(**PLAIN)
        server.machines[100].host, server.machines[100].host_threads = "pve2", 8
        (found,) = driver.find(ON_PROXMOX)
        planned = driver.prepare(found, ROOM, dry_run=True)
        assert not server.tasks
        assert driver.prepare(found, ROOM, dry_run=False) == planned
        assert vm.pending == {
            "cores": "8",
            "vcpus": "4",
            "numa": "1",
            "hotplug": "network,disk,usb,cpu,memory",
        }
        for words in ("could not start on pve2", "max_mem_regions", "VM.Config.HWType"):
            assert words in " ".join(planned.notes)
        assert driver.read(found).awaits_power_cycle
        assert driver.prepare(found, ROOM, dry_run=False).changes == ()
        vm.power_cycle()
        found = driver.read(found)
        assert (pair(found.size), found.awaits_power_cycle) == ((4, 8 * GIB), False)
        driver.resize(found, to(found, 16, 12 * GIB), timeout=30)
        assert vm.size() == (16, 12 * GIB)

    @pytest.mark.parametrize(
        ("options", "wanted", "cure"),
        [
            ({}, {"max_cpus": 33}, "Give --max-cpus 32"),
            ({"memory": "8000"}, {}, "qm set 101 --memory 8192"),
            ({"memory": "512"}, {}, "qm set 101 --memory 1024"),
            ({"numa0": "cpus=0-3,memory=8192"}, {}, "beside numa0"),
            ({"virtiofs0": "share"}, {}, "beside virtiofs0"),
            ({"sockets": 3}, {}, "3 sockets"),
            ({"memory": "50176"}, {}, "max_mem_regions"),
            ({}, {"max_memory_bytes": 600 * GIB}, "phys-bits"),
            ({}, {"guest_doubt": "No daemon says so."}, "start with only 1 GiB.*No daemon says so"),
            ({"memory": "25600"}, {"guest_onlines_late": True}, "over 24 GiB.*memhp_default_state=online"),
            ({"lock": "backup"}, {}, "locked for backup"),
        ],
    )
    def test_a_preparation_that_could_spoil_the_next_start_is_refused(
        self, server, driver, options, wanted, cure
    ):
        server.machines[101] = fake_proxmox.Machine(**PLAIN | options)
        with pytest.raises(RefusedError, match=cure):
            driver.prepare(*driver.find(ON_PROXMOX), replace(ROOM, **wanted), dry_run=False)
        assert not server.tasks

    def test_a_token_that_sees_nothing_is_told_so(self, server, driver):
        server.privileges.clear()
        with pytest.raises(HypervisorError, match="the token sees no VM"):
            driver.find(ON_PROXMOX)

    def test_a_machine_is_found_while_pvestatd_is_stalled(self, server, driver):
        server.machines[102] = fake_proxmox.Machine(name="stopped clone")
        server.machines[102].status = "stopped"
        server.pvestatd(status="unknown")
        assert [vm.name for vm in driver.find(ON_PROXMOX)] == ["k8s-1"]

    @pytest.mark.parametrize("trusted", ["ca_file: {}/ca.crt", "ca_file: {}/host.crt", ""])
    def test_proxmoxs_own_ca_is_good_though_it_has_no_key_usage(self, server, tmp_path, monkeypatch, trusted):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        for words in (
            f"{key} -subj /CN=pve-ca -keyout ca.key -out ca.crt",
            f"{key} -subj /CN=pve1 -keyout host.key -out host.crt -CA ca.crt -CAkey ca.key "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ):
            subprocess.run(
                f"openssl req -x509 {words}".split(), cwd=tmp_path, check=True, capture_output=True
            )
        if not trusted:
            monkeypatch.setenv("SSL_CERT_FILE", f"{tmp_path}/ca.crt")
        with fake_proxmox.Proxmox(tmp_path / "host.crt", tmp_path / "host.key") as signed:
            fields = server.fields.replace(str(server.server_port), str(signed.server_port))
            with closing(configured(f"{fields}, {trusted.format(tmp_path)}")()) as driver:
                assert driver.find(ON_PROXMOX)

    def test_a_ca_file_that_does_not_fit_is_not_answered_with_name_a_ca_file(self, server, tmp_path):
        other, key = certificate(tmp_path)
        with pytest.raises(HypervisorError, match="Check that ca_file has its CA"):
            configured(f"{server.fields}, ca_file: {other}")().find(ON_PROXMOX)
        with pytest.raises(InputError, match=r"ca_file: .* no certificate"):
            configured(f"{server.fields}, ca_file: {key}")()

    def test_an_edit_that_comes_between_is_not_overwritten(self, server, driver):
        (vm,) = driver.find(ON_PROXMOX)
        server.before = lambda method, _: method == "POST" and server.vm.config.update(vcpus=6)
        with pytest.raises(SizeChangedError, match="checksum mismatch"):
            driver.resize(vm, to(vm, 3, 2 * GIB), timeout=30)
        assert server.vm.size()[0] == 6

    def test_it_follows_a_migration_and_a_task_that_does_not_end_is_unfinished(self, server, driver):
        (vm,) = driver.find(ON_PROXMOX)
        server.vm.host = "pve2"
        with server.vm.lock, pytest.raises(UnfinishedError, match="still running"):
            driver.resize(vm, to(vm, 3, 2 * GIB), timeout=0)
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
            with pytest.raises(LoginRefusedError, match=r"401.*hotplug=\*\*\*\. Check the token"):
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
