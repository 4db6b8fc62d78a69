"""A pass whose reading is done while events settle."""

import socket
from types import SimpleNamespace

import pytest

from hotplug.daemon import service
from hotplug.reconcile.head_start import HeadStart, TooEarlyError
from hotplug.reconcile.machine import MachinePass
from hotplug.reconcile.observe import Observer


class Early:
    def __init__(self, rig):
        observer = Observer(rig.edges(debounce=1e-9))  # so that any wait counts as one
        self.turn = SimpleNamespace(early=True, disturbed=False)
        self.machine, self.ahead = MachinePass(observer), HeadStart(observer, self.turn)
        self.machine.run()

    def run(self, while_waiting=lambda: None, *, quiet=True):
        def await_quiet():
            while_waiting()
            return quiet

        self.turn.await_quiet = await_quiet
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


def test_a_pass_that_is_disturbed_while_it_waits_changes_nothing(rig, early):
    rig.machine.plug_cpus(2)
    before = written(rig)
    with pytest.raises(TooEarlyError):
        early.run(quiet=False)
    assert written(rig) == before


def event_after_the_wait(rig, early):
    rig.machine.plug_cpus(1)
    early.turn.disturbed = True


# What happens during the wait, and the CPUs that the Node must then have shown. The early plan says 4.
SPOILERS = {
    "an event": (event_after_the_wait, ["2", "5"]),
    "an unplug whose event is lost": (lambda rig, _: rig.machine.unplug_cpus(1), ["2", "3"]),
    "memory that keeps moving": (lambda rig, _: rig.machine.shift_memory(2 << 20), ["2", "4"]),
    "a cap": (lambda rig, _: rig.write("etc/hotplug/cap.yaml", "cpus: 3\n"), ["2", "3"]),
    "the kubelet's end": (lambda rig, _: rig.node.kubelet.stop(), ["2"]),
}


@pytest.mark.parametrize("what", SPOILERS)
def test_a_plan_that_is_overtaken_is_made_again_in_the_same_pass(rig, early, what):
    spoil, shown = SPOILERS[what]
    rig.machine.plug_cpus(2)
    early.run(lambda: spoil(rig, early))
    assert rig.capacities("cpu") == shown


def test_a_cap_that_is_half_written_during_the_wait_is_reported(rig, early):
    rig.machine.plug_cpus(2)
    outcome = early.run(lambda: rig.write("etc/hotplug/cap.yaml", "cpus: 3"))
    assert ["cap.yaml" in problem.message for problem in outcome.plan.problems] == [True]


def test_a_long_debounce_does_not_put_off_the_periodic_check(rig, monkeypatch):
    checks = []
    monkeypatch.setattr(service, "fingerprint", lambda _: checks.append(None))
    rig.start(debounce=3600)
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: rig.capacity("cpu") == "3")
    checks.clear()
    rig.wait_for(lambda: checks)
