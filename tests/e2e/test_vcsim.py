"""The vSphere driver's protocol, against govmomi's simulator. It needs Debian's Go, and not the lab."""

import os
import ssl
import subprocess
from pathlib import Path

import pytest
from pyVim.connect import SmartConnect

from hotplug.model.vm import HypervisorError, NodeIdentity
from tests.contract.drivers import Bench, DriverContract, certificate, configured
from tests.e2e.tools import apt_install

GOPATH, PASSWORD = "/usr/share/gocode", "correct horse"
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def vcsim(tmp_path_factory):
    if not Path(GOPATH, "src/github.com/vmware/govmomi").exists():
        apt_install("golang-go", "golang-github-vmware-govmomi-dev")
    folder = tmp_path_factory.mktemp("vcsim")
    build = ["go", "build", "-o", folder / "vcsim", Path(__file__).parent / "vcsim/main.go"]
    subprocess.run(build, env=os.environ | {"GO111MODULE": "off", "GOPATH": GOPATH}, check=True)
    tls = certificate(folder)
    (folder / "password").write_text(f"{PASSWORD}\n")
    command = [folder / "vcsim", *tls, PASSWORD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        port = int(process.stdout.readline().rpartition(":")[2])
        yield port, folder, f"driver: vsphere, host: 127.0.0.1, port: {port}, user: resizer"


class TestVcsim(DriverContract):
    @pytest.fixture
    def bench(self, vcsim):
        port, folder, fields = vcsim
        tls = ssl.create_default_context(cafile=folder / "server.crt")
        service = SmartConnect(host="127.0.0.1", port=port, user="resizer", pwd=PASSWORD, sslContext=tls)
        machine = service.content.rootFolder.childEntity[0].vmFolder.childEntity[0]
        return Bench(
            connect=configured(f"{fields}, password_file: {folder}/password, ca_file: {folder}/server.crt"),
            node=NodeIdentity(node="n", provider_id=f"vsphere://{machine.config.uuid}", system_uuid=""),
            size=lambda: (machine.config.hardware.numCPU, machine.config.hardware.memoryMB << 20),
            shrinks=False,
            enforces=False,
        )

    def test_a_strange_certificate_and_a_wrong_password_are_refused(self, vcsim, monkeypatch):
        monkeypatch.setenv("PASSWORD", "wrong horse")
        fields = f"{vcsim[2]}, password_env: PASSWORD"
        with pytest.raises(HypervisorError, match="Name its CA"):
            configured(fields)()
        with pytest.raises(HypervisorError, match="Check the user") as refusal:
            configured(f"{fields}, verify_tls: false")()
        assert "horse" not in str(refusal.value)
