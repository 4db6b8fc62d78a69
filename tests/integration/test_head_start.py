"""A pass whose reading was done while events settled."""

import socket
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
def later_events():
    return []


@pytest.fixture
def ahead(observer, machine, later_events):
    with closing(HeadStart(observer, wanted=lambda: not later_events)) as ahead:
        yield ahead


def test_it_changes_nothing_and_its_pass_uses_what_it_read(rig, machine, ahead):
    def written():
        return len(rig.api.history), len(rig.node.systemd.calls), rig.kubepods("cpu.weight")

    rig.machine.plug_cpus(1)
    before = written()
    ahead.take()
    assert written() == before

    drafted = ahead.draft.seen.now
    assert machine.run(ahead=ahead).seen.now == drafted
    assert rig.capacities("cpu") == ["2", "3"]
    assert rig.kubepods("cpu.weight") == "110"


def test_the_early_connection_serves_one_call_and_the_next_dials_anew(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    rig.machine.plug_memory("2Gi")
    ahead.take()
    assert ahead.line.is_open

    outcome = machine.run(ahead=ahead)
    assert not ahead.line.is_open
    assert (outcome.plan.problems, len(rig.node.systemd.calls)) == ((), 2)


def test_what_takes_away_is_not_drafted(rig, machine, ahead):
    rig.machine.plug_memory("2Gi")
    machine.run()
    rig.machine.unplug_memory("2Gi")
    ahead.take()
    assert ahead.draft is None


def test_a_later_event_ends_it_and_drops_the_earlier_draft(rig, ahead, later_events):
    rig.machine.plug_cpus(1)
    ahead.take()
    later_events.append("online")
    with pytest.raises(OvertakenError):
        ahead.take()
    assert ahead.draft is None


def test_another_pass_in_between_spoils_it(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    ahead.take()
    rig.run("run --once")

    outcome = machine.run(ahead=ahead)
    assert outcome.applied == []
    assert rig.node.differences() == []


def test_a_new_kubelet_spoils_it(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    ahead.take()
    rig.node.kubelet.stop()

    machine.run(ahead=ahead)
    assert rig.capacity("cpu") == "2"


def test_a_later_event_spoils_it(rig, ahead, later_events):
    rig.machine.plug_cpus(1)
    ahead.take()
    assert ahead.standing_draft()
    later_events.append("the node is paused")
    assert ahead.standing_draft() is None


def test_an_unplug_whose_event_was_lost_spoils_it(rig, machine, ahead):
    rig.machine.plug_cpus(2)
    ahead.take()
    rig.machine.unplug_cpus(2)

    machine.run(ahead=ahead)
    assert rig.capacities("cpu") == ["2"]


def test_a_new_cap_spoils_it(rig, machine, ahead):
    rig.machine.plug_cpus(2)
    ahead.take()
    rig.write("etc/hotplug/cap.yaml", "cpus: 3\n")

    machine.run(ahead=ahead)
    assert rig.capacities("cpu") == ["2", "3"]


def test_an_early_connection_that_has_died_is_dialled_again(rig, machine, ahead):
    rig.machine.plug_cpus(1)
    ahead.take()
    ahead.line._socket.shutdown(socket.SHUT_RDWR)

    assert machine.run(ahead=ahead).plan.problems == ()
    assert rig.capacity("cpu") == "3"
