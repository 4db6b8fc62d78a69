"""Commands that write a request: from a laptop, on the node beside a daemon, and with none."""

import json
import time

import pytest

from hotplug.model.errors import HotplugError
from hotplug.model.request import Request, Verb
from hotplug.ops.requests import RequestClient
from hotplug.sim import Pod
from hotplug.sim.api.errors import ApiError

REQUEST, STATE = "hotplug.internal/request", "hotplug.internal/state"
CROWD = (Pod("db", requests={"cpu": "1"}, priority=100), Pod("batch", requests={"cpu": "1"}))


@pytest.fixture(params=["laptop", "beside a daemon", "no daemon"])
def anywhere(request, build):
    """A node of 4 CPUs and 4 GiB, half of each hot-added, and a function that runs a command for it."""
    rig = build(pods=CROWD, cpus=3)
    rig.machine.plug_cpus(1)
    rig.blocks = rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    if request.param != "no daemon":
        start(rig)
    return rig, rig.from_laptop if request.param == "laptop" else rig.run


def start(rig):
    rig.start()
    rig.wait_for(lambda: "takes_requests" in rig.api.annotations[STATE])


def test_a_daemon_from_before_requests_must_be_upgraded(rig):
    rig.run("run --once")
    rig.api.annotate(STATE, old := json.dumps(rig.state() | {"daemon": "0.0.1"}))
    for run in (rig.run, rig.from_laptop):
        assert "Upgrade it" in run("accept", 1).stderr
    assert rig.api.annotations[STATE] == old


def post(rig, **fields):
    request = {"version": 1, "id": "r1", "boot": rig.machine.boot_id, "deadline": time.time() + 600}
    rig.api.annotate(REQUEST, json.dumps(request | fields))


def response(rig):
    return json.loads(rig.api.annotations[STATE]).get("response", {})


@pytest.fixture
def held_up(build):
    """A daemon whose shrink has lowered the Node, and waits on a disruption budget that closed just then."""
    rig = build(cpus=4, pods=CROWD, settings={"pending_after": "300ms"})
    rig.api.node_handlers.append(
        lambda _: rig.capacity("cpu") == "2" and "batch" in rig.pods and rig.pods.set_budget("batch", 0)
    )
    start(rig)
    post(rig, verb="prepare-shrink", cpus=2, evict=True)
    rig.wait_for(lambda: "budget" in str(response(rig)))
    return rig


def test_a_shrink_says_the_same_wherever_it_is_run(anywhere):
    rig, run = anywhere
    prepare = "shrink prepare --cpus 2 --memory 2Gi --evict --offline"
    dry = run(f"{prepare} --dry-run").stdout
    assert "default/batch" in dry
    assert "node      capacity cpu" in dry
    assert run(prepare).stdout.splitlines() == [
        "Lowered the Node: 4 CPUs → 2 CPUs, 3.86 GiB → 1.86 GiB.",
        "Taking CPUs 2-3 and memory blocks 16-31 offline, before any eviction.",
        "Evicting default/batch destroys the pod, which has no controller.",
        "Evicted default/batch.",
        "The running pods fit.",
        "Tightened kubepods.",
        "Ready. Unplug CPUs 2-3 and the DIMM in slot 0 (2 GiB at 0x80000000), then run "
        "`hotplug shrink finish`.",
    ]
    rig.machine.unplug_cpus([2, 3])
    rig.machine.unplug_memory(rig.blocks)
    assert run("shrink finish").stdout == "The node now has 2 CPUs and 1.86 GiB.\n"
    assert REQUEST not in rig.api.annotations
    assert not rig.conditions_ever_true()


def test_a_refusal_and_an_abort_say_the_same_wherever_they_are_run(anywhere):
    rig, run = anywhere
    assert "more than the 4 online" in run("shrink prepare --cpus 9", code=2).stderr
    refused = run("shrink prepare --cpus 2", code=1)
    assert ("WOULD HAVE TO GO" in refused.stdout, "2" in rig.capacities("cpu")[1:]) == (True, False)
    rig.machine.refuse_offline([31])
    undone = run("shrink prepare --memory 2Gi --offline", code=1)
    assert "Everything that hotplug had changed is put back." in undone.stdout
    run("shrink prepare --cpus 3")
    assert run("shrink abort").stdout == "The shrink is undone.\n"
    assert rig.capacity("cpu") == "4"
    assert not rig.api.node["spec"].get("unschedulable")


def test_accept_and_online_work_wherever_they_are_run(anywhere):
    rig, run = anywhere
    rig.machine.offline_cpus([3])
    assert run("accept").stdout == "Accepted the loss of CPU 3 on sim.\n"
    rig.machine.plug_cpus(1, online=False)
    assert "CPU 4  state  offline → online" in run("online --dry-run").stdout
    assert rig.machine.cpus.online == {0, 1, 2}
    changes = json.loads(run("online -o json").stdout)["changes"]
    assert {"state", "cpuset.cpus", "capacity.cpu"} <= {change["field"] for change in changes}
    assert (rig.machine.cpus.online, rig.capacity("cpu")) == ({0, 1, 2, 4}, "4")
    rig.machine.plug_cpus(1, online=False)
    assert run("online --leave-offline").stdout == "Left offline: CPU 5.\n"


def test_beside_a_daemon_a_command_writes_only_its_request(build):
    rig = build(cpus=4)
    start(rig)
    rig.stop()  # and its lock is held here, so that any write is the command's
    wiring = rig.wiring()
    with wiring.sysroot.lock("/run/hotplug/daemon.lock", wait=1):
        wiring.clock.uptime = iter(range(0, 10_000, 20)).__next__
        state, writes = rig.api.annotations[STATE], rig.api.stored_writes["hotplug"]
        with pytest.raises(HotplugError, match="does not answer"):
            wiring.requests(wiring.any_cluster()).send(Request(verb=Verb.PREPARE_SHRINK, cpus=2))
    assert (rig.api.annotations[STATE], rig.api.stored_writes["hotplug"]) == (state, writes + 2)
    assert REQUEST not in rig.api.annotations


def test_a_shrink_whose_request_is_withdrawn_half_way_is_undone(held_up):
    rig = held_up
    assert "another hotplug is at work" in rig.from_laptop("accept", code=1).stderr
    rig.api.annotate(REQUEST, None)
    rig.wait_for(lambda: rig.capacities("cpu") == ["4", "2", "4"])
    assert rig.pod_names() == {"db", "batch"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"verb": "explode"}, "too old"),
        ({"verb": "prepare-shrink", "cpus": 2, "only_dimms": [1]}, "too old"),
        ({"verb": "prepare-shrink", "cpus": 2, "version": 2}, "too old"),
        ({"verb": "prepare-shrink", "cpus": -1}, "too old"),
        ({"verb": "prepare-shrink", "cpus": 2, "deadline": 1}, "after its deadline"),
    ],
)
def test_a_request_that_is_late_or_not_understood_is_answered_and_not_begun(build, fields, words):
    rig = build(cpus=4)
    post(rig, **fields)
    start(rig)
    assert words in rig.wait_for(lambda: response(rig))["error"]
    assert rig.capacities("cpu") == ["4"]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"id":1}', "another boot"])
def test_a_garbled_request_or_one_of_another_boot_is_ignored(build, text):
    rig = build(cpus=4)
    if text == "another boot":
        post(rig, verb="prepare-shrink", cpus=2, boot="earlier")
    else:
        rig.api.annotate(REQUEST, text)
    start(rig)
    assert (response(rig), rig.capacities("cpu")) == ({}, ["4"])
    rig.run("accept")


def test_fields_that_this_version_does_not_know_survive_its_writes(rig):
    rig.run("run --once")
    state = json.loads(rig.api.annotations[STATE]) | {"later": {"a": [1]}}
    state["actual"]["numa"] = "0-1"
    rig.api.annotate(STATE, json.dumps(state))
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    rig.run("shrink prepare --cpus 2")
    after = json.loads(rig.api.annotations[STATE])
    assert (after["later"], after["actual"]["numa"], after["actual"]["cpus"]) == ({"a": [1]}, "0-1", "0-2")


def test_a_command_does_not_work_for_one_that_was_killed_and_is_not_kept_out_by_it(build):
    rig = build(cpus=4, pods=CROWD)
    rig.run("run --once")
    post(rig, verb="prepare-shrink", cpus=2, evict=True)
    rig.wiring().one_shot.run_node(answers="r1")
    assert rig.capacity("cpu") == "2"
    for command in ("run --once", "online", "run --once"):
        rig.run(command)
    assert rig.pod_names() == {"db", "batch"}
    assert "already prepared" in rig.run("shrink prepare --cpus 3 --dry-run", code=1).stderr
    rig.run("accept")
    assert rig.capacity("cpu") == "4"


def test_a_shrink_that_has_ended_before_its_answer_is_read_is_not_called_ready(build):
    rig = build(cpus=4)
    start(rig)
    wiring = rig.wiring()
    wiring.clock.sleep = lambda _: rig.wait_for(lambda: rig.capacities("cpu") == ["4", "2", "4"])
    with pytest.raises(HotplugError, match="Unplug nothing"):
        wiring.requests(wiring.any_cluster()).send(
            Request(verb=Verb.PREPARE_SHRINK, cpus=2, ttl_seconds=0.05)
        )


def test_an_eviction_that_fails_ends_the_shrink_with_the_servers_words(anywhere):
    rig, run = anywhere

    def two_budgets(*_):
        raise ApiError(500, "This pod has more than one PodDisruptionBudget")

    rig.api.evict = two_budgets
    assert "more than one" in run("shrink prepare --cpus 2 --evict", code=1).stderr
    assert rig.capacity("cpu") == "4"


def test_a_pod_that_someone_else_removes_is_not_said_to_be_evicted(held_up):
    rig = held_up
    rig.pods.delete("batch")
    rig.wait_for(lambda: response(rig)["phase"] == "done")
    assert "evicted" not in response(rig)


def test_a_pod_that_goes_just_before_its_eviction_is_not_said_to_be_evicted(build):
    rig = build(cpus=4, pods=CROWD)
    rig.run("run --once")
    rig.api.fail(404, method="POST")
    post(rig, verb="prepare-shrink", cpus=2, evict=True)
    one_shot = rig.wiring().one_shot
    for _ in range(4):
        one_shot.run_node(answers="r1")
    assert (response(rig)["evicting"], response(rig).get("evicted")) == ("default/batch", None)


def test_evictions_stop_at_the_timeout(build):
    rig = build(cpus=4, pods=(Pod("many", requests={"cpu": "400m"}, replicas=9),))
    assert "timed out" in rig.run("shrink prepare --cpus 1 --evict --timeout 1ms", code=1).stderr
    assert len(rig.pod_names()) == 8


def test_a_shrink_whose_request_is_replaced_leaves_the_new_request_alone(build):
    rig = build(cpus=4, pods=CROWD)
    rig.pods.set_budget("batch", 0)
    start(rig)
    wiring = rig.wiring()

    def replace_once_begun(_):
        rig.wait_for(lambda: "budget" in str(response(rig)))
        rig.stop()
        post(rig, verb="abort-shrink")

    wiring.clock.sleep = replace_once_begun
    client = RequestClient(wiring.any_cluster(), None, wiring.settings, wiring.clock)
    with pytest.raises(HotplugError, match="aborted"):
        client.send(Request(verb=Verb.PREPARE_SHRINK, cpus=2, evict=True, timeout=60))
    posted = (each.node["metadata"].get("annotations", {}).get(REQUEST, "") for each in rig.api.history)
    assert {json.loads(text)["id"] for text in posted if "abort" in text} == {"r1"}


def test_a_kubelet_that_stops_while_room_is_being_made_finds_the_whole_node(held_up):
    rig = held_up
    rig.wait_reason("Unfinished")
    rig.node.kubelet.stop()
    rig.wait_for(lambda: rig.capacity("cpu") == "4")
    rig.node.kubelet.start()
    rig.wait_for(lambda: "kubelet is starting" in response(rig).get("error", ""))
    assert {pod.phase for pod in rig.pods} == {"Running"}
    rig.wait_reason("UpToDate")
