"""Static managers and the guarded restart. Each test tells one story, as a reset costs lab time."""

import json

import pytest

from hotplug.kubelet.unit import repair_drop_in
from tests.e2e import pods

STATIC_CPUS = {"cpuManagerPolicy": "static", "cpuManagerReconcilePeriod": "1s"}
STATIC_MEMORY = {
    "memoryManagerPolicy": "Static",
    "evictionHard": {"memory.available": "100Mi"},
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "400Mi"}}],
}
ONE_CPU = {"cpu": "1", "memory": "64Mi"}
PINNED, SHARED = pods.pod("pinned", limits=ONE_CPU), pods.pod("shared")
MEMORY_STATE = "/var/lib/kubelet/memory_manager_state"
RESTART_ENDED = "! test -e /run/systemd/transient/hotplug-restart.service && echo ended"


def cpus(lab):
    return {name.removesuffix("/main"): values["cpus"] for name, values in lab.show()["containers"].items()}


def logged(lab, text, unit="kubelet"):
    since = '--since "@$(</run/lab-reset)"'
    return int(lab.sh(f'journalctl -b -u {unit} {since} -o cat | grep -c "{text}"', check=False))


def wait_reason(lab, reason):
    lab.wait_equal("HotPlugPending's reason", lambda: lab.condition("HotPlugPending").get("reason"), reason)
    return lab.condition("HotPlugPending")["message"]


def assert_undisturbed(lab, before):
    assert {name: item["status"]["phase"] for name, item in lab.pods().items()} == dict.fromkeys(
        lab.pods(), "Running"
    )
    assert before.items() <= lab.container_ids().items()
    running = lab.sh("ls /run/containerd/io.containerd.runtime.v2.task/k8s.io").split()
    assert {each.removeprefix("containerd://") for each in before.values()} <= set(running)


@pytest.mark.lab(kubelet=STATIC_CPUS | STATIC_MEMORY)
def test_stock_kubelet_crash_loops_after_a_resize_and_starts_once_repaired(lab):
    lab.write("/etc/systemd/system/kubelet.service.d/10-quick.conf", "[Service]\nRestartSec=1\n")
    lab.create(PINNED, SHARED)
    before, blocks = lab.container_ids(), json.loads(lab.sh(f"cat {MEMORY_STATE}"))["entries"]
    assert cpus(lab)["pinned"] == "1"

    assert lab.add_cpu() == 2
    lab.sh("systemctl daemon-reload && systemctl restart kubelet")
    refusal = "Failed to start ContainerManager.*match with CPUs in state"
    lab.wait_for("the kubelet to fail twice", lambda: logged(lab, refusal) >= 2)
    lab.sh("systemctl stop kubelet")
    assert "shared CPUs 0 → 0,2" in lab.hotplug("repair-state").stdout

    lab.add_memory(512)
    lab.sh("systemctl start kubelet")
    refusal = "Failed to start ContainerManager.*the expected machine state is different"
    lab.wait_for("the kubelet to fail twice", lambda: logged(lab, refusal) >= 2)

    # With the drop-in it mends itself, here across one more CPU, a new NUMA node and huge pages too.
    lab.sh("systemctl stop kubelet")
    assert lab.add_cpu() == 3
    lab.add_memory(256, numa_node=1)
    lab.sh("echo 8 >/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages")
    drop_in = repair_drop_in("kubelet.service", ["/usr/local/bin/hotplug"])
    lab.write(drop_in.path, drop_in.text)
    lab.sh("systemctl daemon-reload && systemctl start kubelet")
    lab.wait_size(4)
    lab.wait_equal("the shared pool", lambda: cpus(lab), {"pinned": "1", "shared": "0,2-3"})
    lab.create(pods.pod("second", limits=ONE_CPU))
    lab.wait_equal("a new CPU", lambda: cpus(lab), {"pinned": "1", "second": "2", "shared": "0,3"})
    state = json.loads(lab.sh(f"cat {MEMORY_STATE}"))
    assert state["machineState"].keys() == {"0", "1"}
    assert blocks.items() <= state["entries"].items()
    assert_undisturbed(lab, before)
    # What the kubelet has since written for itself needs nothing.
    assert "Nothing to repair" in lab.hotplug("repair-state --dry-run").stdout


@pytest.mark.lab(kubelet=STATIC_CPUS)
@pytest.mark.core
def test_cpu_growth_is_withheld_until_a_restart_by_hand_while_memory_is_held(lab):
    lab.create(PINNED, SHARED, wait=False)
    lab.start_daemon()
    lab.wait_ready("pinned", "shared")
    before, kubelet = lab.container_ids(), lab.kubelet_pid()

    with lab.record_node() as node:
        lab.add_cpu()
        lab.add_memory(512)
        lab.wait_size(2)
        message = wait_reason(lab, "StaticManager")
    assert node.capacity("cpu") == ["2"]
    assert "2 CPUs → 3 CPUs" in message
    assert "The next kubelet start will fail" in message
    assert lab.kubelet_pid() == kubelet

    assert "restarted" in lab.hotplug("run --once --restart-kubelet").stdout
    lab.wait_size(3)
    lab.wait_condition("HotPlugPending", "False")
    assert "stale" not in lab.annotations()
    lab.create(pods.pod("second", limits=ONE_CPU))
    lab.wait_equal("a new CPU", lambda: cpus(lab), {"pinned": "1", "second": "2", "shared": "0"})
    assert_undisturbed(lab, before)


@pytest.mark.lab(policy=False)
def test_without_a_policy_restarts_are_few_safe_and_outlive_the_daemon(lab):
    def starts():
        return logged(lab, "Started kubelet.service")

    def wait_outcome():
        lab.wait_for("the restart to end", lambda: lab.sh(RESTART_ENDED))
        assert json.loads(lab.sh("cat /run/hotplug/restart.json"))["value"]["last"]["outcome"] == "done"

    lab.settings({"restart_kubelet": True, "restart_settle": "10s", "restart_interval": "1s"})
    lab.create(pods.BURSTABLE, wait=False)
    lab.start_daemon()
    lab.wait_ready("burstable")
    before, first = lab.container_ids(), starts()

    # Three hot-adds, one restart.
    with lab.record_node() as node:
        cpu = lab.add_cpu()
        lab.add_memory(1024)
        lab.add_memory(1024)
        lab.wait_size(3)
        wait_outcome()
        lab.wait_condition("HotPlugPending", "False")
    assert json.loads(lab.annotations()["state"])["restart"]["outcome"] == "done"
    assert node.capacity("cpu") == ["2", "3"]
    assert len(node.capacity("memory")) == 2
    # A real kubelet gives 512Mi this score on 4 GiB, and 732 on 2 GiB.
    lab.wait_equal("the score", lambda: set(lab.show()["containers"]["burstable/main"]["oom"]), {871})
    lab.create(pods.BIG)
    before |= lab.container_ids()
    assert starts() == first + 1

    # On two CPUs a new kubelet would refuse the big pod.
    lab.set_cpu(cpu, online=False)
    assert "would refuse default/big" in wait_reason(lab, "KubeletRestartBlocked")
    refused = lab.hotplug("run --once --restart-kubelet", check=False)
    assert (refused.returncode, "would refuse default/big" in refused.stderr) == (1, True), refused.stderr
    assert starts() == first + 1
    lab.set_cpu(cpu, online=True)

    def once_the_kubelet_is_down(command):
        group = "/sys/fs/cgroup/system.slice/kubelet.service"
        lab.sh(f"while [ -d {group} ]; do read -t 0.02 <> <(:); done; {command}", timeout=120)

    # The daemon dies with the kubelet stopped, and stays dead.
    lab.add_cpu()
    once_the_kubelet_is_down("kill -KILL $(</sys/fs/cgroup/system.slice/hotplug.service/cgroup.procs)")
    lab.stop_daemon()
    lab.wait_size(4)
    wait_outcome()
    assert starts() == first + 2

    # So does the restart's own process.
    lab.add_memory(128)
    lab.start_daemon()
    once_the_kubelet_is_down(
        "kill -KILL $(</sys/fs/cgroup/system.slice/hotplug-restart.service/cgroup.procs)"
    )
    lab.wait_size(4)
    lab.wait_for("the restart to end", lambda: lab.sh(RESTART_ENDED))
    lab.wait_condition("HotPlugPending", "False")
    assert logged(lab, "status=9/KILL", "hotplug-restart") == 1
    assert starts() == first + 3
    assert_undisturbed(lab, before)
