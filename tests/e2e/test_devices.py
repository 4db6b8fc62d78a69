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
    print(lab.journal(UNIT))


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


def slow_starter(name, port, work="sleep 5"):
    script = f"echo + {name} >>/log; {work}; echo - {name} >>/log; exec busybox httpd -f -p {port}"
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


@pytest.mark.core
def test_a_killed_plugin_counts_the_starting_pods_again(lab):
    start_plugin(lab, slots=[{"resource": STARTUP, "per_cpu": 1}])
    first = crowd("first", 8200, 2, work="until grep -q go /log; do sleep 3; done")
    rest = crowd("rest", 8300, 4)
    with lab.record_pods() as record:
        lab.create(*first.values(), wait=False)
        lab.wait_for("two to be starting", lambda: len(log(lab)) == 2, timeout=240)
        lab.create(*rest.values(), wait=False)
        lab.wait_for("four to be admitted", lambda: all("startTime" in lab.pod(n)["status"] for n in rest))

        killed = lab.sh(f"systemctl kill -s KILL {UNIT} && rm -r /run/hotplug/slots && date +%s")
        lab.wait_for(
            "the next plugin to turn a pod away",
            lambda: lab.sh(
                f"journalctl -u kubelet --since @{int(killed) + 5} -g '2 pods starting, 2 allowed'"
            ),
            timeout=240,
            interval=3,
        )
        assert len(log(lab)) == 2
        lab.sh(f"echo go >>{LOG}")
        lab.wait_ready(*first, *rest)

        assert lab.sh(f"systemctl show -P NRestarts {UNIT}") == "1"
        assert (most_at_once(log(lab)), len(log(lab))) == (2, 13)
        assert most_unready_at_once(record.versions) == 2
        assert rejections(record.versions) == {}


def test_six_pods_start_two_at_a_time_and_after_a_reboot_queue_again_or_are_rejected(lab):
    """The plugin's list races the kubelet's admission of the pods. `pytest -s` shows who won."""
    plug_disk(lab)
    start_plugin(lab, devices=[DISK_RULE], slots=[{"resource": STARTUP, "count": 2}])
    # The lab starts its kubelet by hand. Here it must start with the boot, as on any other node.
    lab.sh(
        f"systemctl enable {UNIT} && systemctl add-wants {UNIT}.service kubelet.service containerd.service"
    )
    starters = crowd("slow", 8100)
    with lab.record_pods() as record:
        lab.create(reader("user"), *starters.values())
        assert (most_at_once(log(lab)), len(log(lab))) == (2, 13)
        assert most_unready_at_once(pod for pod in record.versions if pod["metadata"]["name"] != "user") == 2
    before = lab.container_ids()
    lab.sh(f": >{LOG}")

    lab.nodelab("reboot")
    lab.write("/run/lab-reset", "0")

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
    print(lab.sh("journalctl -b -u kubelet -o short-precise | grep -iE 'regist|admi' | cut -c-260"))
    assert set(found.values()) <= {"Ready", "UnexpectedAdmissionError"}

    # A controller would replace the rejected ones.
    lost = [name for name, outcome in found.items() if outcome != "Ready"]
    lab.delete(*lost)
    lab.create(*((starters | {"user": reader("user")})[name] for name in lost))
    lab.wait_for("the disk to be read", lambda: "user /dev/data 512" in log(lab))
    assert (most_at_once(log(lab)), len(log(lab))) == (2, 13)
