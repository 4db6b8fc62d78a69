import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hotplug.devices.gate import Gate
from hotplug.devices.occupancy import occupancy_record
from hotplug.devices.reports import read_report
from hotplug.devices.rules import SlotRule
from hotplug.devices.starting import Notes, Place, PodReport, Run, Sight, revise, starting, with_grant
from hotplug.host.store import Record
from hotplug.host.sysroot import Sysroot
from hotplug.model.errors import HotplugError

A = Place("default/a", "main")
OLD, NEW = Run("old", A, 1000), Run("new", A, 1001)


def sight(now=1002, running=(), **report):
    pods = {A.pod: PodReport(label=A.pod, **report)}
    return Sight(now=now, cpus=2, tickets={"t": A}, running=running, pods=pods)


def holds(*sights, notes=None):
    notes = notes or Notes()
    for each in sights:
        notes = revise(notes, each, deadline=60)
    return A.pod in starting(notes, sights[-1], deadline=60)


GRANTED = with_grant(Notes(), sight(1000.5, exited=(OLD,)), A)


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        pytest.param(sight(), True, id="not started yet"),
        pytest.param(sight(running=(NEW,)), True, id="running"),
        pytest.param(sight(running=(NEW,), ready={"old"}), True, id="Ready is left over"),
        pytest.param(sight(exited=(OLD,)), True, id="the exit is the last container's"),
        pytest.param(sight(exited=(Run("older", A, 990),)), True, id="an earlier exit is reported late"),
        pytest.param(replace(sight(), tickets={}), True, id="a new kubelet does not list it yet"),
        pytest.param(replace(sight(), tickets={}, pods=None), True, id="nobody can say"),
        pytest.param(sight(running=(NEW,), ready={"new"}), False, id="Ready"),
        pytest.param(sight(exited=(NEW,)), False, id="crashed unseen"),
        pytest.param(replace(sight(), pods={}), False, id="ended, and the kubelet still lists it"),
        pytest.param(replace(sight(), tickets={}, pods={}), False, id="deleted"),
        pytest.param(sight(1061), False, id="never started"),
        pytest.param(sight(1061, running=(NEW,)), False, id="never Ready"),
        pytest.param(sight(5, running=(NEW,)), False, id="the clock was set back"),
    ],
)
def test_when_a_granted_pod_holds_its_slot(seen, expected):
    assert holds(seen, notes=GRANTED) is expected


def test_a_pod_that_the_api_server_has_yet_to_show_has_not_ended():
    absent = replace(sight(), pods={})
    notes = with_grant(Notes(), absent, A)
    assert holds(absent, notes=notes)
    assert not holds(absent, sight(), absent, notes=notes)


def test_holders_are_rebuilt_with_no_notes():
    assert holds(sight(running=(NEW,)))
    assert not holds(sight(running=(NEW,), ready={"new"}))


def test_a_pod_that_turns_unready_later_takes_no_slot():
    assert not holds(sight(running=(NEW,), ready={"new"}), sight(running=(NEW,)))


def test_asking_again_does_not_put_the_deadline_off():
    assert not holds(sight(1061), notes=with_grant(GRANTED, sight(1050), A))


def test_a_report_tells_sidecars_from_init_containers_and_reads_exits():
    def asks(name, resource, **fields):
        return {"name": name, "resources": {"limits": {resource: "1", "cpu": "1"}}, **fields}

    ended = {"containerID": "cri-o://1", "startedAt": None, "finishedAt": "1970-01-01T00:01:00Z"}
    status = {"name": "main", "containerID": "cri-o://2", "ready": True, "lastState": {"terminated": ended}}
    pod = {
        "metadata": {"name": "a"},
        "spec": {
            "initContainers": [asks("init", "a.io/i"), asks("side", "a.io/s", restartPolicy="Always")],
            "containers": [asks("main", "a.io/m")],
        },
        "status": {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [status]},
    }
    assert read_report(json.dumps(pod).encode()) == PodReport(
        label="default/a",
        marks={("a.io/s", "side"), ("a.io/m", "main")},
        init_marks={"a.io/i"},
        exited=(Run("1", A, 60),),
    )


class Queue:
    """A gate with one slot, stepped by hand. Each pod's ticket is its name."""

    def __init__(self, root, pool):
        self.pods = {name: PodReport(label=name) for name in "abc"}
        self.pool = pool
        record = Record(Sysroot(root), "slots", empty=Notes())
        rule = SlotRule(resource="a.io/s", count=1)
        self.gate = Gate(
            rule,
            look=self.look,
            record=record,
            occupancy=occupancy_record(Sysroot(root), rule.resource),
            boot="1",
        )

    def look(self, _resource):
        tickets = {name: Place(name, "main") for name in self.pods}
        return Sight(now=0, cpus=1, tickets=tickets, pods=self.pods)

    def ask(self, ticket, active=lambda: True):
        before = self.gate.waiting
        call = self.pool.submit(self.gate.admit, ticket, active)
        while self.gate.waiting == before:
            time.sleep(0.001)
        self.gate.step()
        return call


@pytest.fixture
def queue(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        queue = Queue(tmp_path, pool)
        yield queue
        stopped = threading.Event()
        stopped.set()
        queue.gate.run(stopped)


def test_a_pod_keeps_its_place_between_the_kubelets_tries(queue):
    queue.ask("a").result()
    connected = [True]
    first_try = queue.ask("b", lambda: connected[0])
    connected[0] = False
    later = queue.ask("c")
    assert "hung up" in str(first_try.exception())
    second_try = queue.ask("b")
    del queue.pods["a"]
    queue.gate.step()
    second_try.result(5)
    assert (queue.gate.waiting, later.done()) == (1, False)


def test_a_pod_with_a_slot_is_let_in_again(queue):
    queue.ask("a").result(5)
    queue.ask("a").result(5)
    assert queue.gate.waiting == 0


def test_a_pod_deleted_in_the_queue_never_starts(queue):
    queue.ask("a").result()
    calls = [queue.ask("b"), queue.ask("c")]
    queue.pods = {"b": PodReport(label="b", terminating=True)}
    queue.gate.step()
    assert all("no living pod" in str(call.exception(5)) for call in calls)


def test_an_init_containers_ticket_is_let_through_since_nothing_could_free_it(queue):
    queue.pods["b"] = PodReport(label="b", init_marks={"a.io/s"})
    assert queue.ask("unlisted").exception(5) is None


def test_a_stopping_gate_keeps_nobody_waiting(queue):
    queue.ask("a").result()
    waiting, stopped = queue.ask("b"), threading.Event()
    stopped.set()
    queue.gate.run(stopped)
    assert "stopping" in str(waiting.exception(5))
    with pytest.raises(HotplugError, match="stopping"):
        queue.gate.admit("c", lambda: True)


def test_a_long_wait_ends_in_an_error_that_says_why(queue, tmp_path):
    queue.ask("a").result()
    record = Record(Sysroot(tmp_path), "slots", empty=Notes())
    gate = Gate(
        SlotRule(resource="a.io/s", count=1),
        look=queue.look,
        record=record,
        occupancy=occupancy_record(Sysroot(tmp_path), "a.io/s"),
        boot="1",
        patience=0.01,
    )
    gate.step()
    with pytest.raises(
        HotplugError, match=r"waiting for a startup slot of a\.io/s: 1 pod starting, 1 allowed"
    ):
        gate.admit("b", lambda: True)
