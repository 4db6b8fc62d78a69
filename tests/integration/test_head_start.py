"""A pass whose reading was done while events settled."""

from contextlib import closing

import pytest

from hotplug.reconcile.head_start import HeadStart, OvertakenError
from hotplug.reconcile.machine import MachinePass
from hotplug.reconcile.observe import Observer


@pytest.fixture
def observer(rig):
    return Observer(rig.edges())


@pytest.fixture
def machine(observer):
    machine = MachinePass(observer)
    machine.run()
    return machine


@pytest.fixture
def ahead(observer, machine):
    with closing(HeadStart(observer)) as ahead:
        yield ahead


def take(ahead):
    ahead.take(wanted=lambda: True)


def test_it_changes_nothing_and_its_pass_reads_nothing_again(rig, machine, ahead):
    def written():
        return len(rig.api.history), len(rig.node.systemd.calls), rig.kubepods("cpu.weight")

    rig.machine.plug_cpus(1)
    before = written()
    take(ahead)
    assert written() == before

    rig.machine.plug_cpus(1)
    machine.run(ahead=ahead)
    assert rig.capacities("cpu") == ["2", "3"]
    assert rig.kubepods("cpu.weight") == "110"


def test_the_early_connection_serves_one_call_and_the_next_dials_anew(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    rig.machine.plug_memory("2Gi")
    take(ahead)
    assert ahead.line.is_open

    outcome = machine.run(ahead=ahead)
    assert not ahead.line.is_open
    assert (outcome.plan.problems, len(rig.node.systemd.calls)) == ((), 2)


def test_what_takes_away_is_not_drafted(rig, machine, ahead):
    rig.machine.plug_memory("2Gi")
    machine.run()
    rig.machine.unplug_memory("2Gi")
    take(ahead)
    assert ahead.draft is None


def test_a_later_event_ends_it_and_drops_the_earlier_draft(rig, ahead):
    rig.machine.plug_cpus(1)
    take(ahead)
    with pytest.raises(OvertakenError):
        ahead.take(wanted=lambda: False)
    assert ahead.draft is None


def test_another_pass_in_between_spoils_it(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    take(ahead)
    rig.machine.plug_cpus(1)
    rig.run("run --once")

    outcome = machine.run(ahead=ahead)
    assert outcome.applied == []
    assert rig.node.differences() == []


def test_a_new_kubelet_spoils_it(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    take(ahead)
    rig.node.kubelet.stop()

    machine.run(ahead=ahead)
    assert rig.capacity("cpu") == "2"
