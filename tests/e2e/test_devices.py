"""`hotplug devices` against the real kubelet."""

import json
import time

import pytest
import yaml

from tests.e2e import pods
from tests.e2e.api import PODS, condition

DISK, STARTUP = "example.com/disk", "example.com/startup"
UNIT = "hotplug-devices"
DISK_RULE = {
    "resource": DISK,
    "udev": {"SUBSYSTEM": "block", "ID_SERIAL": "plugged-*"},
    "container_path": "/dev/data",
}
LOG = "/var/tmp/lab-devices/log"
pytestmark = pytest.mark.lab(policy=False, kubelet={"nodeStatusUpdateFrequency": "2s"})


@pytest.fixture
def lab(lab):
    lab.write(LOG, "")
    yield lab
    print(lab.sh(f"journalctl -b -u {UNIT} -n 60 -o short-precise --no-hostname", check=False))


def start_plugin(lab, **rules):
    lab.write("/etc/hotplug/devices.yaml", yaml.safe_dump(rules))
    lab.sh(f"systemctl daemon-reload && systemctl start {UNIT}")


def plug_disk(lab):
    name = f"disk{time.time_ns() % 10**12}"
    lab.qmp("blockdev-add", **{"driver": "null-co", "node-name": name, "size": 1 << 20, "read-zeroes": True})
    lab.qmp("device_add", driver="virtio-blk-pci", id=name, drive=name, bus="port1", serial="plugged-1")
    return name


def logging_pod(name, resource, script, **fields):
    mounts = [{"name": "log", "mountPath": "/log"}]
    main = pods.container(limits={resource: "1"}, script=script, volumeMounts=mounts, **fields)
    return pods.pod(name, containers=[main], volumes=[{"name": "log", "hostPath": {"path": LOG}}])


def reader(name):
    report = f"echo {name} $DEVICES_EXAMPLE_COM_DISK $(head -c 512 /dev/data | wc -c) >>/log"
    return logging_pod(name, DISK, f"trap exit TERM; {report}; sleep 999999 & wait")


def slow_starter(name, port, seconds=6):
    script = f"echo + {name} >>/log; sleep {seconds}; echo - {name} >>/log; exec busybox httpd -f -p {port}"
    return logging_pod(
        name, STARTUP, script, readinessProbe={"tcpSocket": {"port": port}, "periodSeconds": 1}
    )


def crowd(prefix, port, size=6, **options):
    return {f"{prefix}-{n}": slow_starter(f"{prefix}-{n}", port + n, **options) for n in range(size)}


def log(lab):
    return lab.sh(f"cat {LOG}").splitlines()


def most_at_once(lines):
    """By the containers' own word."""
    now = most = 0
    for line in lines:
        now += {"+": 1, "-": -1}.get(line[0], 0)
        most = max(most, now)
    return most


def most_unready_at_once(versions):
    """By the API server's: running, and not Ready."""
    starting, most = set(), 0
    for pod in versions:
        starting.discard(pod["metadata"]["name"])
        running = any("running" in each["state"] for each in pod["status"].get("containerStatuses", []))
        if running and condition(pod, "Ready").get("status") != "True":
            starting.add(pod["metadata"]["name"])
        most = max(most, len(starting))
    return most


def rejections(versions):
    return {
        pod["metadata"]["name"]: pod["status"]["reason"] for pod in versions if pod["status"].get("reason")
    }


def registrations(lab):
    invocation = f"_SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID {UNIT})"
    return lab.sh(f"journalctl {invocation} -o cat").count("registered with the kubelet")


def test_a_plugged_disk_reaches_pods_through_replacement_and_a_kubelet_restart(lab):
    start_plugin(lab, devices=[DISK_RULE])
    lab.create(reader("user-0"), wait=False)
    lab.wait_unschedulable("user-0")

    with lab.record_pods() as record:
        disk = plug_disk(lab)
        lab.wait_equal("the disk on the Node", lambda: lab.allocatable(DISK), "1")
        lab.wait_ready("user-0")
        lab.wait_equal("the pod to read it", lambda: log(lab), ["user-0 /dev/data 512"])

        for number in range(1, 21):
            # With no grace the next pod arrives while the last one's container still runs.
            lab.api.delete(f"{PODS}/user-{number - 1}?gracePeriodSeconds={int(number % 4 == 0)}")
            lab.create(reader(f"user-{number}"))
        lab.wait_for("the last pod to read it", lambda: "user-20 /dev/data 512" in log(lab))

        container = lab.container_ids()["user-20/main"]
        lab.restart_kubelet()
        lab.wait_equal("a new registration", lambda: registrations(lab), 2)
        lab.wait_equal("the disk on the Node", lambda: lab.allocatable(DISK), "1")
        lab.wait_ready("user-20")
        assert lab.container_ids()["user-20/main"] == container
        lab.delete("user-20")
        lab.create(reader("last"))
        lab.wait_for("a pod of the new kubelet to read it", lambda: "last /dev/data 512" in log(lab))
        assert rejections(record.versions) == {}

    (rule,) = json.loads(lab.hotplug("devices list -o json").stdout)["devices"]
    assert [(each["id"], each["file"]) for each in rule["matches"]] == [
        ("disk/by-id/virtio-plugged-1", "/dev/vdc")
    ]
    lab.nodelab("remove", disk)
    lab.wait_equal("the disk to leave the Node", lambda: lab.allocatable(DISK), "0")


def test_two_slots_start_six_pods_two_at_a_time_even_if_the_plugin_is_killed(lab):
    start_plugin(lab, slots=[{"resource": STARTUP, "per_cpu": 1}])
    lab.wait_equal("the tickets", lambda: lab.allocatable(STARTUP), "1k")
    with lab.record_pods() as record:
        calm = crowd("calm", 8100)
        lab.create(*calm.values())
        assert (most_at_once(log(lab)), len(log(lab))) == (2, 12)

        # Slow enough to be still starting when the next plugin has to count them.
        slowest, rest = crowd("slowest", 8200, 2, seconds=35), crowd("rest", 8300, 4)
        lab.create(*slowest.values(), wait=False)
        lab.wait_for("two to be starting", lambda: len(log(lab)) == 14)
        lab.create(*rest.values(), wait=False)
        lab.wait_for("four to be admitted", lambda: all("startTime" in lab.pod(n)["status"] for n in rest))
        lab.sh(f"rm -r /run/hotplug/slots && systemctl kill -s KILL {UNIT}")
        lab.wait_ready(*calm, *slowest, *rest)

        assert lab.sh(f"systemctl show -P NRestarts {UNIT}") == "1"
        assert (most_at_once(log(lab)), len(log(lab))) == (2, 24)
        assert most_unready_at_once(record.versions) == 2
        assert rejections(record.versions) == {}


def test_across_a_reboot_pods_queue_again_or_are_rejected_but_never_crowd(lab):
    """The plugin's list races the kubelet's admission of the pods. `pytest -s` shows who won."""
    start_plugin(lab, devices=[DISK_RULE], slots=[{"resource": STARTUP, "count": 2}])
    plug_disk(lab)
    starters = crowd("slow", 8100, seconds=3)
    lab.create(reader("user"), *starters.values())
    before = lab.container_ids()
    # The lab starts its kubelet by hand. Here it must start with the boot, as on any other node.
    lab.sh(f"systemctl enable {UNIT} && systemctl add-wants {UNIT} kubelet containerd && : >{LOG}")

    lab.nodelab("reboot")

    def outcomes():
        ids, found = lab.container_ids(), {}
        for name, pod in lab.pods().items():
            back = ids.get(f"{name}/main") != before[f"{name}/main"]
            ready = back and condition(pod, "Ready").get("status") == "True"
            found[name] = pod["status"].get("reason") or ("Ready" if ready else None)
        assert all(found.values()), found
        return found

    found = lab.wait_for("every pod to be back or rejected", outcomes, timeout=240)
    print("after the reboot:", found, log(lab))
    print(lab.sh("journalctl -b -u kubelet -o short-precise | grep -iE 'device|admi|apiserver' | cut -c-260"))
    assert set(found.values()) <= {"Ready", "UnexpectedAdmissionError"}

    # A controller would replace the rejected ones.
    lost = [name for name, outcome in found.items() if outcome != "Ready"]
    lab.delete(*lost)
    lab.create(*((starters | {"user": reader("user")})[name] for name in lost))
    lab.wait_for("the disk to be read", lambda: "user /dev/data 512" in log(lab))
    assert (most_at_once(log(lab)), len(log(lab))) == (2, 13)
