"""A pass whose reading is done while events settle."""

import socket
from types import SimpleNamespace

import pytest

from hotplug.reconcile.head_start import HeadStart, TooEarlyError
from hotplug.reconcile.machine import MachinePass
from hotplug.reconcile.observe import Observer


class Early:
    def __init__(self, rig):
        observer = Observer(rig.edges(debounce=1e-9))  # so that any wait counts as one
        self.turn = SimpleNamespace(early=True, disturbed=False)
        self.machine, self.ahead = MachinePass(observer), HeadStart(observer, self.turn)
        self.machine.run()

    def run(self, while_waiting=lambda: None):
        self.turn.await_quiet = while_waiting
        with self.ahead:
            return self.machine.run(ahead=self.ahead)


@pytest.fixture
def early(rig):
    early = Early(rig)
    yield early
    early.ahead.close()


def written(rig):
    return rig.capacities("cpu"), len(rig.node.systemd.calls), rig.kubepods("cpu.weight")


def test_nothing_changes_until_events_are_quiet(rig, early):
    rig.machine.plug_cpus(1)
    before, waiting = written(rig), []
    early.run(lambda: waiting.append(written(rig)))
    assert waiting == [before]
    assert written(rig) == (["2", "3"], 1, "110")


def test_the_early_connection_serves_one_call_and_the_next_dials_anew(rig, early):
    rig.machine.plug_cpus(1)
    rig.machine.plug_memory("2Gi")
    lines = []
    outcome = early.run(lambda: lines.append((early.ahead.line, early.ahead.line.is_open)))
    assert [(line.is_open, was_open) for line, was_open in lines] == [(False, True)]
    assert (outcome.plan.problems, len(rig.node.systemd.calls)) == ((), 2)


def test_an_early_connection_that_has_died_is_dialled_again(rig, early):
    rig.machine.plug_cpus(1)
    assert early.run(lambda: early.ahead.line._socket.shutdown(socket.SHUT_RDWR)).plan.problems == ()
    assert rig.capacity("cpu") == "3"


def test_a_failure_of_systemd_still_blocks_the_raise(rig, early):
    rig.machine.plug_cpus(1)
    rig.node.systemd.fail()
    outcome = early.run()
    assert rig.capacities("cpu") == ["2"]
    assert [each["capacity/cpu"] for each in outcome.seen.memo.known.shown] == ["2"]


def test_what_takes_away_waits_for_the_usual_pass(rig, early):
    rig.machine.plug_memory("2Gi")
    early.run()
    rig.machine.unplug_memory("2Gi")
    with pytest.raises(TooEarlyError):
        early.run()


SPOILERS = {
    "an event": lambda _, early: setattr(early.turn, "disturbed", True),
    "an unplug whose event is lost": lambda rig, _: rig.machine.unplug_cpus(1),
    "a cap": lambda rig, _: rig.write("etc/hotplug/cap.yaml", "cpus: 3\n"),
    "half a cap": lambda rig, _: rig.write("etc/hotplug/cap.yaml", "cpus: 3"),
    "the kubelet's end": lambda rig, _: rig.node.kubelet.stop(),
}


@pytest.mark.parametrize("what", SPOILERS)
def test_a_plan_that_is_overtaken_changes_nothing(rig, early, what):
    rig.machine.plug_cpus(2)
    before = written(rig)
    with pytest.raises(TooEarlyError):
        early.run(lambda: SPOILERS[what](rig, early))
    assert written(rig) == before
