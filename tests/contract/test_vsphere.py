"""The vSphere driver's contract and vSphere's traps, on a fake. tests/e2e has govmomi's simulator."""

import socket
import ssl
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from pyVmomi import vim, vmodl

from hotplug.model.preparation import Headroom
from hotplug.model.vm import (
    HypervisorError,
    LoginRefusedError,
    MachineError,
    NodeIdentity,
    SizeChangedError,
)
from hotplug.resize.drivers import vsphere
from hotplug.resize.drivers.connect import Connector
from tests.contract import fake_vsphere
from tests.contract.drivers import GIB, Bench, DriverContract, certificate, entry, to

ON_VSPHERE = NodeIdentity(node="n", provider_id="", system_uuid=fake_vsphere.GUEST_UUID)


class TestVsphere(DriverContract):
    @pytest.fixture
    def machine(self):
        return fake_vsphere.Machine()

    @pytest.fixture
    def bench(self, machine):
        return Bench(
            connect=fake_vsphere.Vcenter(machine).connect,
            node=ON_VSPHERE,
            size=machine.size,
            shrinks=False,
        )

    def test_the_uuid_is_tried_both_ways_and_every_running_copy_is_found(self):
        machines = [fake_vsphere.Machine(f"vm-{n}") for n in range(3)]
        machines[2].runtime.powerState = "poweredOff"
        for fields in (
            {},
            {"provider_id": "vsphere://"},
            {"system_uuid": fake_vsphere.BIOS_UUID},
            {"system_uuid": "", "provider_id": f"vsphere://{fake_vsphere.BIOS_UUID}"},
        ):
            found = fake_vsphere.Vcenter(*machines).connect().find(replace(ON_VSPHERE, **fields))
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
        (vm,) = fake_vsphere.Vcenter(fake_vsphere.Machine(**config)).connect().find(ON_VSPHERE)
        assert getattr(vm, resource).most == most
        assert cure in getattr(vm, resource).why_no_more
        assert vm.cpus.round_up(3) == 4

    def test_an_edit_that_comes_between_is_not_overwritten(self, machine, driver):
        (vm,) = driver.find(ON_VSPHERE)
        machine.before_task = lambda: setattr(machine.config, "changeVersion", "someone else's")
        with pytest.raises(SizeChangedError, match=r"concurrent modification\. Something else"):
            driver.resize(vm, to(vm, 4, 4 * GIB), timeout=30)
        assert machine.size() == (2, 4 * GIB)

    @pytest.mark.parametrize(
        ("fault", "cure"),
        [
            (vim.fault.TaskInProgress(), "Something else is changing"),
            (vim.fault.RestrictedVersion(), "needs a license"),
            (
                vim.fault.NoPermission(
                    privilegeId="VirtualMachine.Config.CPUCount", object=vim.VirtualMachine("vm-1")
                ),
                "lacks VirtualMachine.Config.CPUCount on vm-1",
            ),
        ],
    )
    def test_a_refusal_names_its_cure(self, machine, driver, fault, cure):
        (vm,) = driver.find(ON_VSPHERE)
        machine.refusal = fault
        with pytest.raises(MachineError, match=cure):
            driver.resize(vm, to(vm, 4, 4 * GIB), timeout=30)

    @pytest.mark.parametrize("fault", [vmodl.fault.ManagedObjectNotFound(), vim.fault.NoPermission()])
    def test_no_neighbour_fails_a_search_or_costs_a_call(self, machine, fault):
        others = [fake_vsphere.Machine(f"vm-{n}", memory=256, uuid=str(n)) for n in range(2, 152)]
        others[0].unreadable, others[1].runtime.powerState = fault, "poweredOff"
        vcenter = fake_vsphere.Vcenter(*others, machine)
        (vm,) = vcenter.connect().find(ON_VSPHERE)
        assert vm.host_free_memory == (128 - 4 - 148 // 4) * GIB
        assert len(vcenter.calls) < 10

    def test_an_expired_session_is_no_empty_inventory_and_no_machines_fault(self, machine):
        vcenter = fake_vsphere.Vcenter(machine)
        (vm,) = (driver := vcenter.connect()).find(ON_VSPHERE)
        vcenter.expired = True
        for call in (driver.list_machines, lambda: driver.read(vm)):
            with pytest.raises(HypervisorError, match="session has ended") as failure:
                call()
            assert not isinstance(failure.value, MachineError)

    def test_preparing_gives_the_commands_and_changes_nothing(self):
        machine = fake_vsphere.Machine(memory=2048, cpuHotAddEnabled=False, memoryHotAddEnabled=False)
        driver = (vcenter := fake_vsphere.Vcenter(machine)).connect()
        wanted = Headroom(max_cpus=16, max_memory_bytes=32 * GIB)
        preparation = driver.prepare(*driver.find(ON_VSPHERE), wanted, dry_run=False)
        assert preparation.commands[1] == (
            f"govc vm.change -vm.uuid {fake_vsphere.BIOS_UUID} "
            "-cpu-hot-add-enabled=true -memory-hot-add-enabled=true -m 4096"
        )
        assert "ReconfigVM_Task" not in vcenter.calls

    def test_its_figures_are_plain_numbers_in_json(self, driver):
        (vm,) = driver.find(ON_VSPHERE)
        assert msgspec.json.encode([vm.cpus.most, vm.host_free_memory]) == b"[16,%d]" % (96 * GIB)


def test_a_port_that_stays_silent_times_out(monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        fields = f"driver: vsphere, host: 127.0.0.1, port: {silent.getsockname()[1]}, user: u"
        with pytest.raises(HypervisorError, match="timed out"):
            vsphere.connect(entry(f"{fields}, password_env: PASSWORD"), call_timeout=0.1)


class RefusingLogins(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(
            200, "<namespaces version='1.0'><namespace><version>6.5</version></namespace></namespaces>"
        )

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        status, body = (
            200,
            (
                "<RetrieveServiceContentResponse xmlns='urn:vim25'><returnval>"
                "<sessionManager type='SessionManager'>s</sessionManager>"
                "</returnval></RetrieveServiceContentResponse>"
            ),
        )
        if b"<Login" in request:
            self.server.logins += 1
            status, body = (
                500,
                (
                    "<s:Fault><faultcode>ServerFaultCode</faultcode>"
                    "<faultstring>Incorrect password.</faultstring>"
                    "<detail><InvalidLoginFault xmlns='urn:vim25' xsi:type='InvalidLogin'/></detail>"
                    "</s:Fault>"
                ),
            )
        spaces = "xmlns:s='http://schemas.xmlsoap.org/soap/envelope/' xmlns:xsi='http://www.w3.org/2001/XMLSchema-instance'"
        self._send(status, f"<s:Envelope {spaces}><s:Body>{body}</s:Body></s:Envelope>")

    def _send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def test_a_refused_password_is_tried_again_only_when_it_changes_or_after_15_minutes(tmp_path):
    tls, files, now = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificate(tmp_path), 0
    tls.load_cert_chain(*files)
    with HTTPServer(("127.0.0.1", 0), RefusingLogins) as server:
        server.socket, server.logins = tls.wrap_socket(server.socket, server_side=True), 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        fields = f"driver: vsphere, host: 127.0.0.1, port: {server.server_port}, user: u, ca_file: {files[0]}"
        connect = Connector(entry(f"{fields}, password_file: {tmp_path}/password"), monotonic=lambda: now)
        for seconds, password, logins in [
            (0, "old", 1),
            (1, "old", 1),
            (899, "old", 1),
            (900, "old", 2),
            (901, "new", 3),
        ]:
            now = seconds
            (tmp_path / "password").write_text(f"horse-{password}")
            with pytest.raises(LoginRefusedError, match="Incorrect password"):
                connect()
            assert server.logins == logins
        server.shutdown()
