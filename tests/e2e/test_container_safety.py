"""Correcting a container must never kill it, stall it, or take its device."""

import time

import pytest

from tests.e2e import expected, oracle, pods
from tests.e2e.machine import HERE

MIB = 1 << 20
SMALL = ({"memory": "400Mi"}, {"memory": "420Mi"})
FILL = "dd if=/dev/zero of=/dev/null bs=600M"
# More than one round, as the kernel drops the first round's huge pages of zeros and swaps nothing.
TWICE = f"{FILL} count=3 && touch /idle; until [ -e /again ]; do sleep 1; done; {FILL} count=3 && touch /done"


def cgroup(lab, name):
    return lab.show()["containers"][f"{name}/main"]["cgroup"]


def swap_limit(lab, name):
    return int(lab.show()["containers"][f"{name}/main"]["swap"])


def root_of(lab, name):
    return f"/proc/{lab.sh(f'head -1 {cgroup(lab, name)}/cgroup.procs')}/root"


def wait_file(lab, path):
    lab.wait_for(path, lambda: lab.run(f"test -e {path}", check=False).returncode == 0, 300)


def opens_the_disk(lab, name):
    """Whether a process in the container's cgroup may open a device that the runtime never gave it."""
    script = f"echo $$ >{cgroup(lab, name)}/cgroup.procs && exec 3</dev/vda"
    return lab.run("bash", stdin=script, check=False).returncode == 0


def grant_devices(lab, *names):
    assert not any(opens_the_disk(lab, name) for name in names)
    groups = " ".join(cgroup(lab, name) for name in names)
    lab.run(f"python3 - {groups}", stdin=(HERE / "fixtures/grant_devices.py").read_text())
    assert all(opens_the_disk(lab, name) for name in names)


def test_containers_that_live_in_swap_survive_a_hot_add(lab):
    lab.create(
        pods.pod("swapping", *SMALL, script=FILL, restartPolicy="Never"),
        pods.pod("now-and-then", *SMALL, script=f"{TWICE}; sleep 999999", restartPolicy="Never"),
        pods.pod("twin", *SMALL),
    )
    resting, in_use = root_of(lab, "now-and-then"), f"cat {cgroup(lab, 'swapping')}/memory.swap.current"
    wait_file(lab, f"{resting}/idle")
    rested = lab.sh(f"cd {cgroup(lab, 'now-and-then')}; cat memory.swap.current memory.swap.peak").split()
    assert int(rested[0]) < 10 * MIB < 170 * MIB < int(rested[1])
    lab.wait_for("swap in use", lambda: int(lab.sh(in_use)) > 170 * MIB, 300)
    before, running = swap_limit(lab, "swapping"), lab.container_ids()
    lab.start_daemon()

    lab.add_memory(4096)
    lab.wait_size(2)
    expected.wait_container(lab, "twin/main", 400 * MIB)
    corrected = time.monotonic()
    assert swap_limit(lab, "twin") < 140 * MIB
    lab.sh(f"touch {resting}/again")
    wait_file(lab, f"{resting}/done")
    lab.wait_for("half a minute in swap", lambda: time.monotonic() - corrected > 30)

    assert [swap_limit(lab, name) for name in ("swapping", "now-and-then")] == [before, before]
    assert {pod["status"]["phase"] for pod in lab.pods().values()} == {"Running"}
    assert lab.container_ids() == running
    scores = {score for each in lab.show()["containers"].values() for score in each["oom"]}
    assert len(scores) == 1
    assert lab.wait_condition("HotPlugPending", "False")["reason"] == "UpToDate"
    (event,) = lab.events("ContainerLimitKept")
    assert "default/now-and-then/main, default/swapping/main" in event["message"]
    assert lab.hotplug("plan --exit-code").returncode == 0


@pytest.mark.core
def test_a_container_that_lives_in_swap_survives_a_rise_of_its_limit(lab):
    lab.create(pods.pod("swapping", *SMALL, script=FILL, restartPolicy="Never"))
    in_use = f"cat {cgroup(lab, 'swapping')}/memory.swap.current"
    lab.wait_for("swap in use", lambda: int(lab.sh(in_use)) > 170 * MIB, 300)
    before, running = swap_limit(lab, "swapping"), lab.container_ids()
    lab.start_daemon()

    lab.add_swap()
    lab.wait_for("a higher swap limit", lambda: swap_limit(lab, "swapping") > before)
    assert lab.wait_condition("HotPlugPending", "False")["reason"] == "UpToDate"
    raised = swap_limit(lab, "swapping")
    lab.stop_daemon()
    lab.sh("systemctl daemon-reload")
    assert (swap_limit(lab, "swapping"), lab.container_ids()) == (raised, running)


def gpu_pod():
    container = pods.container(
        requests={"memory": "512Mi"},
        limits={"memory": "1Gi"},
        env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}],
    )
    return pods.pod("gpu", containers=[container])


@pytest.mark.core
def test_a_device_that_a_hook_granted_outlives_a_hot_add_and_a_reload(lab):
    lab.create(gpu_pod(), pods.BURSTABLE)
    grant_devices(lab, "gpu", "burstable")
    lab.start_daemon()

    lab.add_memory(1024)
    lab.wait_size(2)
    expected.wait_container(lab, "gpu/main")
    expected.wait_container(lab)
    # The other shows no sign of its grant, and so proves that an update would have taken this one.
    assert (opens_the_disk(lab, "gpu"), opens_the_disk(lab, "burstable")) == (True, False)

    lab.sh("systemctl daemon-reload")
    expected.wait_container(lab, "gpu/main")
    assert opens_the_disk(lab, "gpu")
    oracle.assert_matches_kubelet(lab)


@pytest.mark.lab(kubelet={"memorySwap": {"swapBehavior": "NoSwap"}})
def test_with_no_swap_every_container_keeps_its_devices(lab):
    lab.create(pods.BURSTABLE)
    grant_devices(lab, "burstable")
    before = lab.show()["containers"]["burstable/main"]["oom"]
    lab.start_daemon()

    lab.add_memory(1024)
    lab.wait_size(2)
    oracle.wait_converged(lab)

    assert lab.show()["containers"]["burstable/main"]["oom"] != before
    assert opens_the_disk(lab, "burstable")
    oracle.assert_matches_kubelet(lab, converged=True)
