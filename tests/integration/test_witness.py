"""The fast proof, beside a simulated kubelet that writes its status only when the test says so."""

import json
from pathlib import Path

import pytest

from hotplug.sim import Pod
from tests.integration.rig import WEB

FENCE, POKE = "hotplug.internal/fence", "hotplug.internal/poke"
OWN = "kube-system/hotplug"
WIDE = Pod("wide", requests={"cpu": "2200m"})


@pytest.fixture
def witnessed(build):
    rigs = []

    def make(*, limits=None, settings=None, **description):
        own = Pod("hotplug", namespace="kube-system", witness=True, requests={"cpu": 0}, limits=limits or {})
        rig = build(pods=(WEB, own), **description)
        rig.node.kubelet.prompt = False
        rig.configure(
            witness=rig.pods.witness_volume(OWN), kubeconfig=str(rig.node.admin_kubeconfig), **settings or {}
        )
        rig.daemon = rig.start()
        rig.wait_for(lambda: proof(rig))
        rigs.append(rig)
        return rig

    yield make
    for rig in rigs:  # or a stopping daemon would wait for its proof
        rig.node.heal()


def proof(rig):
    return rig.state()["readiness"].get("proof")


def is_open(rig):
    return FENCE not in rig.api.annotations and not rig.api.node["spec"].get("taints")


def resize(rig, cpus):
    change = cpus - len(rig.machine.cpus.online)
    rig.machine.plug_cpus(change) if change > 0 else rig.machine.unplug_cpus(-change)
    rig.wait_for(lambda: rig.capacity("cpu") == str(cpus))


def shown(rig, name):
    with rig.node.lock:
        return Path(rig.pods.witness_volume(OWN), "..data", name).read_text().strip()


def advance_to(rig, cpus):
    """Lets a stalled kubelet hear of the Node up to the next version that has so many CPUs."""
    watch = rig.node.kubelet.watch
    while watch.node["status"]["capacity"]["cpu"] != str(cpus):
        assert watch.behind
        watch.advance()


def assert_stays_closed(rig, *, showing):
    """The daemon reads `showing` millicores in the volume, makes whole passes, and keeps the fence."""
    rig.wait_for(lambda: shown(rig, "cpu") == str(showing))
    for number in range(3):
        before = passes(rig)
        rig.api.annotate("example.com/wake", str(number))
        rig.wait_for(lambda before=before: passes(rig) > before)
    assert not is_open(rig)


def passes(rig):
    labels = {"loop": "machine"}
    return rig.daemon.metrics.registry.get_sample_value("hotplug_last_pass_timestamp_seconds", labels)


def test_raises_in_a_row_are_proved_with_no_status_write(witnessed):
    rig = witnessed()
    pod, writes = rig.pods.add(WIDE), rig.api.stored_writes["kubelet"]
    for cpus in (3, 4, 5):
        resize(rig, cpus)
        rig.wait_for(lambda: is_open(rig))
    rig.machine.plug_memory("1Gi")
    rig.run("wait --memory 3Gi")
    assert (pod.phase, rig.api.stored_writes["kubelet"]) == ("Running", writes)


def test_status_and_a_metric_name_the_proof(witnessed):
    rig = witnessed()
    assert rig.json("status")["proof"]["by"] == "witness"
    assert "Proof of a raise: by the witness." in rig.run("status").stdout
    labels = {"proof": "witness", "reason": "WitnessAgrees"}
    assert rig.daemon.metrics.registry.get_sample_value("hotplug_fence_proof", labels) == 1


def test_a_unit_says_that_it_has_only_the_marker(rig):
    rig.start()
    assert (proof(rig)["by"], proof(rig)["reason"]) == ("marker", "NoWitness")


def test_a_late_kubelet_is_poked_until_it_has_seen_every_raise_behind_the_fence(witnessed):
    rig = witnessed()
    rig.node.kubelet.watch.pause()
    pod = rig.pods.add(Pod("wider", requests={"cpu": "3200m"}))
    resize(rig, 3)
    resize(rig, 4)
    advance_to(rig, 3)
    assert_stays_closed(rig, showing=2800)
    rig.node.kubelet.watch.resume()
    rig.wait_for(lambda: pod.phase == "Running")


@pytest.mark.parametrize("low", [3, 2], ids=["held", "the kubelet's own size"])
def test_a_fall_and_a_rise_back_give_no_early_proof(witnessed, low):
    rig = witnessed()
    resize(rig, 4)
    rig.wait_for(lambda: is_open(rig))
    rig.node.kubelet.step()
    rig.node.kubelet.watch.pause()
    resize(rig, low)
    pod = rig.pods.add(Pod("wider", requests={"cpu": "3200m"}))
    resize(rig, 4)
    assert_stays_closed(rig, showing=3800)
    advance_to(rig, low)
    assert pod.phase == "Pending"
    rig.node.heal()
    rig.wait_for(lambda: pod.phase == "Running")


def test_a_raise_that_was_taken_back_is_no_proof_of_the_next_try(witnessed):
    """The volume agrees with the Node at 2 CPUs, but from before the first raise."""
    rig = witnessed(settings={"fence_timeout": "1500ms"})
    rig.node.kubelet.watch.pause()
    pod = rig.pods.add(WIDE)
    rig.machine.plug_cpus(1)
    rig.wait_reason("RaiseUnconfirmed")
    rig.wait_for(lambda: is_open(rig))
    with (
        rig.node.lock
    ):  # the kubelet deletes the first raise's marker, and the volume has yet to show that raise
        advance_to(rig, 3)
        rig.api.annotate_pod, annotate = lambda key, annotations: None, rig.api.annotate_pod
        rig.node.kubelet.report()
    rig.wait_for(lambda: rig.capacities("cpu") == ["2", "3", "2", "3"])
    assert "awaited" not in json.loads(rig.api.annotations[FENCE])
    rig.api.annotate_pod = annotate
    rig.node.heal()
    rig.wait_for(lambda: pod.phase == "Running")


def test_a_fall_that_the_kubelet_has_seen_leaves_the_next_raise_to_the_witness(witnessed):
    rig = witnessed(cpus=4)
    resize(rig, 2)
    rig.node.kubelet.step()
    rig.wait_for(lambda: shown(rig, "cpu") == "1800")
    resize(rig, 4)
    rig.wait_for(lambda: is_open(rig))


def test_a_restarted_kubelets_old_volume_gives_no_early_proof(witnessed):
    """The new kubelet has lowered the Node itself, which leaves no marker, and has not heard of that."""
    rig = witnessed(cpus=3)
    rig.stop()
    rig.machine.unplug_cpus(1)
    rig.node.kubelet.watch.pause()
    rig.node.kubelet.restart()
    rig.daemon = rig.start()
    rig.wait_for(lambda: str(rig.node.kubelet.process.pid) in json.dumps(rig.state()["kubelet"]))
    assert rig.capacity("cpu") == "2"
    resize(rig, 3)
    assert_stays_closed(rig, showing=2800)


def test_a_limit_that_equals_the_raise_gives_no_proof_and_is_reported(witnessed):
    rig = witnessed(limits={"cpu": "2800m"}, settings={"pending_after": "100ms"})
    assert (proof(rig)["by"], proof(rig)["reason"]) == ("marker", "WitnessDisagrees")
    assert "2800m CPU where the Node has 1800m CPU" in proof(rig)["message"]
    rig.node.kubelet.watch.pause()
    resize(rig, 3)
    assert_stays_closed(rig, showing=2800)
    rig.node.heal()
    rig.wait_for(lambda: is_open(rig))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda rig: rig.pods.terminate(OWN), "WitnessNotRefreshed"),
        (lambda rig: rig.api.fail(403, method="PATCH", resource="pods"), "PokeFailed"),
        (lambda rig: rig.node.tree.hide("var/lib/kubelet/pods"), "WitnessUnreadable"),
    ],
    ids=["terminating", "forbidden", "unmounted"],
)
def test_a_witness_that_cannot_answer_leaves_the_proof_to_the_marker(witnessed, fault, reason):
    rig = witnessed(settings={"pending_after": "300ms"})
    fault(rig)
    pod = rig.pods.add(WIDE)
    resize(rig, 3)
    rig.wait_for(lambda: proof(rig)["reason"] == reason)
    assert (proof(rig)["by"], is_open(rig)) == ("marker", False)
    rig.node.kubelet.step()
    rig.wait_for(lambda: pod.phase == "Running")


def test_a_dry_run_pokes_nothing(build):
    rig = build(pods=(Pod("hotplug", namespace="kube-system", witness=True),))
    rig.configure(witness=rig.pods.witness_volume(OWN))
    rig.daemon = rig.start(dry_run=True, wait=False)
    rig.wait_for(lambda: passes(rig))
    rig.run("run --once")
    assert POKE not in rig.pods.get(OWN).annotations
