"""The libvirt driver against Debian's libvirtd and QEMU, with domains that have no guest and need no lab."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from hotplug.model.preparation import Headroom
from hotplug.model.resize import RefusedError
from hotplug.model.vm import LoginRefusedError, MachineGoneError, NodeIdentity, SizeChangedError
from tests.contract.drivers import GIB, MIB, configured, pair, to
from tests.e2e.tools import apt_install, need_libvirt

UUID = "8f0d6b1a-3c55-4e0b-9a77-0123456789ab"
NODE = NodeIdentity(node="n", provider_id="", system_uuid=UUID)
PLAIN = f"""<domain type='qemu'><name>k8s-1</name><uuid>{UUID}</uuid>
  <metadata><libosinfo:libosinfo xmlns:libosinfo="http://libosinfo.org/xmlns/libvirt/domain/1.0">
    <libosinfo:os id="http://debian.org/debian/12"/></libosinfo:libosinfo></metadata>
  <memory unit='MiB'>1024</memory><vcpu>2</vcpu>
  <os><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/></features>
  <cpu></cpu>
  <devices><controller type='usb' model='none'/><memballoon model='virtio'/></devices>
</domain>"""
ROOMY = PLAIN.replace("<vcpu>2", "<maxMemory slots='4' unit='GiB'>8</maxMemory><vcpu current='2'>8").replace(
    "<cpu>", "<cpu><numa><cell id='0' cpus='0-7' memory='1024' unit='MiB'/></numa>"
)
pytestmark = pytest.mark.timeout(600)


class Libvirtd:
    """It runs as `nobody`, in session mode, so it can touch nothing of the host's."""

    def __init__(self, settings=""):
        self.home = Path(tempfile.mkdtemp(prefix="libvirtd-"))
        (self.home / "libvirt").mkdir()
        (self.home / "libvirt/qemu.conf").write_text('stdio_handler = "file"\n')
        (self.home / "libvirt/libvirtd.conf").write_text(settings)
        self.uri = f"qemu+unix:///session?socket={self.home}/libvirt/libvirt-sock"

    def __enter__(self):
        subprocess.run(["chown", "-R", "nobody", self.home], check=True)
        names = ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "SASL_CONF_PATH")
        environment = dict.fromkeys(names, str(self.home)) | {"PATH": "/usr/sbin:/usr/bin"}
        self._process = subprocess.Popen(
            ["libvirtd"], user="nobody", group="nogroup", env=environment, cwd="/"
        )
        while not (self.home / "libvirt/libvirt-sock").exists():
            assert self._process.poll() is None
            time.sleep(0.05)
        return self

    def __exit__(self, *_):
        for file in self.home.glob("libvirt/qemu/run/k8s-*.pid"):  # QEMU outlives its libvirtd
            with suppress(OSError):
                os.kill(int(file.read_text()), signal.SIGKILL)
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self.home)


@pytest.fixture(scope="module")
def libvirtd():
    if not all(shutil.which(name, path="/usr/sbin:/usr/bin") for name in ("libvirtd", "saslpasswd2")):
        apt_install(
            *[
                "libvirt-daemon",
                "libvirt-daemon-driver-qemu",
                "qemu-system-x86",
                "libsasl2-modules",
                "sasl2-bin",
            ]
        )
    need_libvirt()
    with Libvirtd() as daemon:
        yield daemon


@pytest.fixture
def driver(libvirtd):
    with closing(configured(f'driver: libvirt, uri: "{libvirtd.uri}"')()) as driver:
        yield driver


@pytest.fixture
def start(libvirtd, driver):
    """It defines the domain and starts it, paused. Without XML, it power-cycles it."""
    import libvirt

    def start(xml=None):
        domain = connection.defineXML(xml) if xml else connection.lookupByUUIDString(UUID)
        if domain.isActive():
            domain.destroy()
        domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED)
        return domain

    with closing(libvirt.open(libvirtd.uri)) as connection:
        yield start
        for each in connection.listAllDomains():
            if each.isActive():
                each.destroy()
            each.undefine()


def test_a_growth_is_saved_and_a_late_one_takes_nothing(start, driver):
    domain = start(ROOMY)
    (vm,) = driver.find(NODE)
    driver.resize(vm, to(vm, 5, 1536 * MIB), timeout=60)
    with pytest.raises(SizeChangedError):
        driver.resize(vm, to(vm, 3, GIB), timeout=60)
    start()
    vm = driver.read(vm)
    assert (pair(vm.size), vm.cpus.least, vm.warnings) == ((5, 1536 * MIB), 2, ())
    domain.destroy()
    with pytest.raises(MachineGoneError):
        driver.read(vm)


def test_the_range_is_that_of_the_saved_definition_where_that_has_less_room(start, driver):
    start(ROOMY).connect().defineXML(PLAIN)
    (vm,) = driver.find(NODE)
    assert (vm.cpus.most, vm.memory.most) == (2, GIB)


def test_a_balloon_as_virt_install_sets_it_is_warned_of(start, driver):
    start(PLAIN.replace("<vcpu>", "<currentMemory unit='MiB'>256</currentMemory><vcpu>"))
    (warning,) = driver.find(NODE)[0].warnings
    assert "holds 768 MiB" in warning


@pytest.mark.parametrize(
    ("xml", "size", "most_cpus"),
    [
        (PLAIN, GIB, 7),
        (PLAIN.replace("<cpu>", "<cpu><topology sockets='1' cores='2' threads='1'/>"), GIB, 8),
        # No guest inflates the balloon, so the machine has all of its memory, and must keep that.
        (PLAIN.replace("<vcpu>", "<currentMemory unit='MiB'>512</currentMemory><vcpu>"), GIB, 7),
        (PLAIN.replace("<cpu>", "<cpu><numa><cell id='0' cpus='0-1' memory='1' unit='GiB'/></numa>"), GIB, 7),
        (ROOMY, GIB, 8),
    ],
    ids=["plain", "topology", "balloon", "cell", "dimms"],
)
def test_a_prepared_domain_starts_at_its_old_size_with_room_to_grow(start, driver, xml, size, most_cpus):
    domain, wanted = start(xml), Headroom(max_cpus=7, max_memory_bytes=16 * GIB)
    assert domain.memoryStats()["actual"] << 10 == size
    (vm,) = driver.find(NODE)
    planned = driver.prepare(vm, wanted, dry_run=True)
    assert not driver.read(vm).awaits_power_cycle
    assert driver.prepare(vm, wanted, dry_run=False) == planned
    assert (driver.read(vm).awaits_power_cycle, driver.read(vm).size) == (True, vm.size)
    assert driver.prepare(vm, wanted, dry_run=False).changes == ()
    start()
    vm = driver.read(vm)
    assert (pair(vm.size), vm.cpus.most, vm.memory.most) == ((2, size), most_cpus, 16 * GIB)
    assert (vm.awaits_power_cycle, vm.warnings) == (False, ())
    assert '<libosinfo:os id="http://debian.org/debian/12"/>' in domain.XMLDesc()
    driver.resize(vm, to(vm, 4, size), timeout=60)
    driver.prepare(vm, Headroom(max_cpus=10, max_memory_bytes=32 * GIB), dry_run=False)
    start()
    vm = driver.read(vm)
    assert (pair(vm.size), vm.cpus.most, vm.memory.most) == ((4, size), 10, 32 * GIB)


def test_room_beyond_the_address_space_is_refused(start, driver):
    start(PLAIN)
    with pytest.raises(RefusedError, match="address bits"):
        driver.prepare(*driver.find(NODE), Headroom(max_memory_bytes=2048 * GIB), dry_run=False)


def test_a_domain_that_is_migrating_in_is_not_a_second_machine(start, driver):
    import libvirt

    domain = start(PLAIN)
    with (
        Libvirtd() as other,
        closing(configured(f'driver: libvirt, uri: "{other.uri}"')()) as there,
        closing(libvirt.open(other.uri)) as connection,
        ThreadPoolExecutor() as pool,
    ):
        domain.migrateSetMaxSpeed(1)
        moving = pool.submit(
            domain.migrate3, connection, {"migrate_uri": f"unix://{other.home}/migration"}, 0
        )
        while not (listing := there.list_machines()).gaps:
            assert not moving.done(), moving.result()
        assert (listing.matching(NODE), "k8s-1 is migrating" in listing.gaps[0]) == ([], True)


def test_a_login_comes_from_auth_conf(libvirtd, tmp_path):
    daemon = Libvirtd('auth_unix_rw = "sasl"\n')
    (daemon.home / "libvirt.conf").write_text(f"mech_list: digest-md5\nsasldb_path: {daemon.home}/users\n")
    add_user = [
        "/usr/sbin/saslpasswd2",
        "-p",
        "-f",
        daemon.home / "users",
        "-a",
        "libvirt",
        "-u",
        "lab",
        "resizer",
    ]
    subprocess.run(add_user, input=b"horse", check=True)
    connect = configured(f'driver: libvirt, uri: "{daemon.uri}&authfile={tmp_path}/auth.conf"')
    text = "[credentials-a]\nauthname=resizer@lab\npassword={}\n[auth-libvirt-localhost]\ncredentials=a\n"
    with daemon:
        (tmp_path / "auth.conf").write_text(text.format("mule"))
        with pytest.raises(LoginRefusedError):
            connect()
        (tmp_path / "auth.conf").write_text(text.format("horse"))
        with closing(connect()) as driver:
            assert driver.list_machines().machines == ()
