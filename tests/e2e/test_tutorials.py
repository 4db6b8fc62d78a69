"""Each tutorial, from a plain machine to a pool, on a guest whose kernel leaves new memory offline."""

import shutil
import subprocess

import pytest

from tests.contract import fake_proxmox
from tests.contract.drivers import certificate
from tests.e2e import pods
from tests.e2e.api import lab_socket
from tests.e2e.autoscaler import HYPERVISORS, autoscaler_values, forwarded
from tests.e2e.chart import API_SERVER
from tests.e2e.lab import closed_by, to_bytes
from tests.e2e.machine import GIB, LIBVIRT_SOCKET, LIBVIRT_URI, MIB
from tests.e2e.proxmox import Guest
from tests.e2e.test_autoscale import autoscaler_image, wait_idle  # noqa: F401
from tests.e2e.test_reboot import boot_memory, keeps_size_and_pod, movable_bytes
from tests.e2e.tutorial import Tutorial

OFFLINE, AUTO_MOVABLE = "memhp_default_state=offline", "memory_hotplug.online_policy=auto-movable"
BARE = {"install": False, "policy": False}

# So that the images are built before the lab's lock is taken.
pytestmark = [pytest.mark.usefixtures("image", "autoscaler_image"), pytest.mark.timeout(2400, func_only=True)]


def install_and_prepare(lab, chart, page, power_cycle):
    lab.start_kubelet_at_boot()
    lab.sh("echo offline >/sys/devices/system/memory/auto_online_blocks")  # as it booted
    page.values = {"image": chart.image, "env": API_SERVER}
    page.run("hotplug machines", "helm install", "kubectl rollout status")
    wait_for_daemon(lab, chart)
    lab.wait_equal("the boot file", lambda: boot_memory(lab), {"onlined_by": "hotplug"})
    page.run("hotplug machines prepare")
    assert "awaits a power cycle" in page.type("hotplug machines --exit-code", code=3)
    page.run("kubectl drain")
    power_cycle()
    page.run("until hotplug machines", "kubectl uncordon")
    assert lab.mem_total() > 1900 * MIB


def wait_for_daemon(lab, chart):
    def has_verdict():
        state = chart.state()
        return state.get("boot") == boot and state.get("readiness", {}).get("resizable")

    boot = lab.node()["status"]["nodeInfo"]["bootID"]
    lab.wait_for("the daemon's verdict on this boot", has_verdict, 300)


def grow_and_reboot(lab, chart, page, reboot):
    page.run("hotplug resize")
    assert (lab.qemu_size(), lab.capacity("cpu")) == ((4, 5 * GIB), "4")
    lab.create(pods.pod("needy", {"cpu": "3", "memory": "4Gi"}))
    lab.wait_for("the daemon to see it", lambda: boot_memory(lab).get("bytes_at_stake", 0) >= 3 * GIB)
    keeps_size_and_pod(lab, "needy", reboot)
    assert (lab.capacity("cpu"), movable_bytes(lab)) == ("4", 3 * GIB)
    wait_for_daemon(lab, chart)
    assert "needy" in page.type("hotplug resize lab --memory 2Gi", code=4)
    lab.delete("needy")


def shrink(lab, page):
    page.run("hotplug resize")
    assert (lab.qemu_size(), closed_by(lab.node())) == ((2, 2 * GIB), set())
    lab.wait_size(2, timeout=0)
    assert not lab.events("HotUnplugDetected")


def scale_by_pool(lab, chart, page, archive):
    lab_only = autoscaler_values(chart, archive)
    page.values["autoscaler"] = {key: lab_only[key] for key in ("image", "replicas", "hostNetwork")}
    page.run("kubectl create secret", "helm upgrade", "kubectl rollout status", "kubectl label")
    page.run("kubectl apply", "kubectl apply", "kubectl wait")
    assert lab.qemu_size()[0] == 3
    page.run("kubectl get resizepools", "kubectl delete pod", "kubectl wait")
    wait_idle(lab, 2, 2 * GIB)
    page.finish()


@pytest.mark.lab(hypervisor="libvirt-plain", cmdline=f"{OFFLINE} {AUTO_MOVABLE}", **BARE)
def test_libvirt(lab, chart, autoscaler_image, tmp_path):  # noqa: F811
    names = {"qemu+ssh://root@kvm1/system": LIBVIRT_URI, "  kvm1  ": " ... "}
    page = Tutorial(lab, "libvirt.md", tmp_path, names)
    install_and_prepare(lab, chart, page, lab.power_cycle)
    grow_and_reboot(lab, chart, page, lab.reboot)
    shrink(lab, page)
    (page.folder / "hypervisors.yaml").write_text(HYPERVISORS)
    with forwarded(lab, 16509, LIBVIRT_SOCKET):
        scale_by_pool(lab, chart, page, autoscaler_image)


@pytest.mark.lab(hypervisor="proxmox", cmdline=OFFLINE, **BARE)
def test_proxmox(lab, chart, autoscaler_image, tmp_path):  # noqa: F811
    with fake_proxmox.Proxmox(*certificate(tmp_path), make_socket=lab_socket) as server:
        vm = server.machines[101] = Guest(lab)
        address = f"127.0.0.1\n    port: {server.server_port}"
        page = Tutorial(lab, "proxmox.md", tmp_path, {"pve1.example.com": address})
        (page.folder / "pve-token").write_text(fake_proxmox.SECRET)
        shutil.copy(tmp_path / "server.crt", page.folder / "pve-root-ca.pem")

        def check_uninstall_and_power_cycle():
            said = page.type("hotplug uninstall --daemonset kube-system/hotplug --dry-run")
            assert "memhp_default_state=online" in said
            vm.power_cycle()

        install_and_prepare(lab, chart, page, check_uninstall_and_power_cycle)
        grow_and_reboot(lab, chart, page, vm.power_cycle)
        with lab.record_node() as seen:
            kill_a_shrink_half_way(lab, page, vm)
            shrink(lab, page)
        sizes = [to_bytes(each) for each in seen.capacity("memory")]
        assert sizes == sorted(sizes, reverse=True)
        with forwarded(lab, server.server_port, f"127.0.0.1:{server.server_port}"):
            scale_by_pool(lab, chart, page, autoscaler_image)


def kill_a_shrink_half_way(lab, page, vm):
    shrink = page.shell("exec hotplug resize lab --cpus 2 --memory 2Gi")
    with subprocess.Popen(["ip", "netns", "exec", "nodelab", *shrink]) as process:
        lab.wait_for("a DIMM to leave", lambda: vm.size()[1] < 5 * GIB or process.poll() is not None, 300)
        process.kill()
    assert (2 * GIB < vm.size()[1] < 5 * GIB, vm.lock.locked()) == (True, True)
