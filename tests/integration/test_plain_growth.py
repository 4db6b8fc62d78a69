"""A growth with no dry run: the write itself finds out what the policy holds."""

from types import SimpleNamespace

from hotplug.model.hold import HOLD_ANNOTATIONS
from hotplug.reconcile.head_start import HeadStart
from hotplug.reconcile.machine import MachinePass
from hotplug.reconcile.observe import Observer


def settled(build, **description):
    rig = build(**description)
    rig.run("run --once")
    return rig


def patches_of_a_run(rig, *, daemon=True):
    """What it reports as changed on the Node, and for each patch whether it was a dry run."""
    rig.api.requests.clear()
    observer = Observer(rig.edges())
    outcome = MachinePass(observer).run(
        ahead=HeadStart(observer, SimpleNamespace(early=False)) if daemon else None
    )
    dry = ["dryRun" in target for method, target in rig.api.requests if method == "PATCH"]
    return [change.field for change in outcome.applied if change.kind == "node"], dry


def test_it_takes_one_patch(build):
    rig = settled(build)
    rig.machine.plug_cpus(1)
    assert patches_of_a_run(rig) == (["capacity.cpu", "allocatable.cpu"], [False])
    rig.node.kubelet.step()
    assert rig.capacities("cpu") == ["2", "3"]


def test_with_no_policy_nothing_is_advertised_or_left_behind_and_a_retry_stores_nothing(build):
    rig = settled(build, policy="absent")
    rig.machine.plug_cpus(1)
    assert patches_of_a_run(rig) == ([], [False, False])
    assert rig.capacities("cpu") == ["2"]
    assert not rig.api.annotations.keys() & HOLD_ANNOTATIONS
    assert rig.condition()["reason"] == "NoHoldPolicy"
    assert patches_of_a_run(rig) == ([], [True])


def test_an_older_policy_leaves_out_swap_alone(build):
    rig = settled(build, policy="older")
    rig.machine.plug_cpus(1)
    rig.machine.set_swap("3Gi")
    assert patches_of_a_run(rig) == (["capacity.cpu", "allocatable.cpu"], [False, False])
    assert "hotplug.internal/swap" not in rig.api.annotations
    assert rig.condition()["reason"] == "OutdatedHoldPolicy"


def test_a_failed_write_of_kubepods_still_blocks_the_raise(build):
    rig = settled(build)
    rig.machine.plug_cpus(1)
    rig.node.systemd.fail()
    assert patches_of_a_run(rig)[0] == []
    assert rig.capacities("cpu") == ["2"]


def test_a_loss_takes_the_dry_run(build):
    rig = settled(build)
    rig.write("etc/hotplug/cap.yaml", "cpus: 1\n")
    assert patches_of_a_run(rig) == (["capacity.cpu", "allocatable.cpu"], [True, False])


def test_a_command_takes_the_dry_run(build):
    rig = settled(build)
    rig.machine.plug_cpus(1)
    assert patches_of_a_run(rig, daemon=False)[1] == [True, False]


def test_a_fall_for_want_of_the_policy_is_reported(build):
    rig = settled(build)
    rig.machine.plug_cpus(1)
    patches_of_a_run(rig)
    rig.api.set_policy("absent")
    rig.machine.plug_cpus(1)
    assert patches_of_a_run(rig)[0] == ["capacity.cpu", "allocatable.cpu"]
    assert rig.capacities("cpu") == ["2", "3", "2"]
