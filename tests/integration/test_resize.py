"""`hotplug resize` on a simulated node, whose daemon is the real one."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from hotplug.cluster.clock import ClusterClock
from hotplug.host.clock import Clock
from hotplug.model.quantity import Amount
from hotplug.model.resize import Wanted
from hotplug.model.vm import HypervisorError, UnfinishedError, VmChange, VmSize
from hotplug.resize.hypervisors import Hypervisor
from hotplug.sim import Pod
from tests.integration.resizing import GIB, MIB, RECORD, Resizer, Through
from tests.integration.rig import hotplug, kubelet

CROWD = (Pod("db", requests={"cpu": "1"}, priority=100), Pod("batch", requests={"cpu": "1"}))


@pytest.fixture
def node(build):
    """Makes a Resizer. `plug` is called with the machine before the daemon starts."""
    with ExitStack() as stack:

        def make(plug=lambda machine: None, **description):
            rig = build(**description)
            rig.write("proc/cmdline", "memhp_default_state=online")  # so that a reboot would keep new memory
            plug(rig.machine)
            return Resizer(rig, stack).start()

        yield make


def two_dimms(machine):
    machine.plug_memory("1Gi")
    machine.plug_memory("512Mi")


def test_growth_returns_once_a_waiting_pod_can_run(node):
    sim = node(pods=(Pod("big", requests={"cpu": "3", "memory": "3Gi"}),))
    assert sim.run("sim --cpus 4 --memory +2000Mi").stdout.splitlines() == [
        "Found sim on simulator, with 2 CPUs and 2 GiB.",
        "Rounded 3.95 GiB up to 4 GiB, the next size that whole parts make.",
        "Plugging in, up to 4 CPUs and 4 GiB.",
        "Waiting for the Node to offer it.",
        "sim now has 4 CPUs and 4 GiB.",
    ]
    sim.assert_true_and_open()
    assert sim.rig.pods.get("big").phase == "Running"
    sim.assert_let_go()
    (event,) = sim.rig.events("MachineResized")
    assert event.endswith("resized sim from 2 CPUs and 2 GiB to 4 CPUs and 4 GiB.")
    assert sim.json("sim --cpus 4")["status"] == "unchanged"
    assert len(sim.rig.events("MachineResized")) == 1


def test_parts_that_arrive_offline_are_brought_online(node):
    sim = node(auto_online=False)
    assert sim.call(cpus=3, memory=3 * GIB).error is None
    assert sim.rig.capacity("cpu") == "3"
    sim.assert_true_and_open()


def test_a_cpu_that_arrives_behind_a_fence_joins_that_fence(node):
    sim = node(auto_online=False)
    rig = sim.rig

    def memory_first(resize, vm, change, **more):
        rig.node.kubelet.watch.pause()
        resize(vm, VmChange(expected=vm.size, size=(half := VmSize(cpus=2, memory_bytes=3 * GIB))), **more)
        rig.machine.online_memory(rig.machine.memory.offline)
        rig.wait_for(lambda: rig.node.observed().fence)
        resize(vm, VmChange(expected=half, size=change.size), **more)

    with ThreadPoolExecutor() as pool:
        done = pool.submit(
            sim.call, cpus=3, memory=3 * GIB, driver=Through(sim.hypervisor, resize=memory_first)
        )
        try:
            rig.wait_for(lambda: rig.capacity("cpu") == "3")
            assert rig.node.observed().fence
        finally:
            rig.node.kubelet.watch.resume()
    assert done.result().error is None
    sim.assert_true_and_open()


def test_a_part_that_someone_took_offline_is_not(node):
    sim = node(lambda machine: machine.offline_cpus([2]), cpus=3)
    assert "hotplug online --all" in sim.run("sim --cpus 4", code=4).stderr
    assert (sim.size[0], sim.rig.machine.cpus.online) == (3, {0, 1})


def test_with_no_size_it_shows_the_range_and_the_steps(node):
    sim = node(two_dimms, max_cpus=8)
    assert [line.split() for line in sim.run("sim").stdout.splitlines()[1:]] == [
        ["sim", "simulator/sim", "cpus", "2", "1", "8", "1", "CPU"],
        ["memory", "3.5", "GiB", "2", "GiB", "32", "GiB", "128", "MiB"],
    ]
    assert sim.json("sim")["min"] == {"cpus": 1, "memory_bytes": 2 * GIB}


def test_a_mixed_change_grows_first_and_raises_no_alarm(node):
    sim = node(two_dimms)
    result = sim.json("sim --cpus +1 --memory -512Mi")
    assert (result["status"], result["after"]) == ("resized", {"cpus": 3, "memory_bytes": 3 * GIB})
    sizes = [
        tuple(each.node["status"]["capacity"][n] for n in ("cpu", "memory")) for each in sim.rig.api.history
    ]
    assert next(cpus for cpus, memory in sizes if memory == sizes[-1][1]) == "3"
    sim.assert_true_and_open()


def test_a_shrink_takes_whole_dimms_and_never_goes_below_the_request(node):
    sim = node(two_dimms)
    result = sim.call(memory=2 * GIB + 256 * MIB)
    assert (result.error, sim.size) == (None, (2, 2 * GIB + 512 * MIB))
    assert list(sim.rig.machine.slots.dimms) == [1]
    sim.assert_true_and_open()


def test_the_daemon_prepares_the_dimm_that_this_hypervisor_takes_first(node):
    sim = node(two_dimms)
    last_first = Through(sim.hypervisor, read=lambda read, vm: replace(read(vm), removal="last first"))
    result = sim.call(memory=2 * GIB + 256 * MIB, driver=last_first)
    assert (result.error, sim.size, list(sim.rig.machine.slots.dimms)) == (None, (2, 3 * GIB), [0])
    sim.assert_true_and_open()


def test_a_movable_dimm_goes_rather_than_one_in_a_kernel_zone(node):
    sim = node(lambda machine: (machine.plug_memory("1Gi"), machine.plug_memory("1Gi", movable=False)))
    assert "auto-movable" in str(sim.call(memory=2 * GIB).error)
    assert (sim.call(memory=3 * GIB).error, list(sim.rig.machine.slots.dimms)) == (None, [1])


def test_virtio_mem_shrinks_by_blocks(node):
    sim = node(lambda machine: machine.plug_memory("1Gi", virtio_mem=True))
    assert (sim.call(memory=2 * GIB + 200 * MIB).error, sim.size) == (None, (2, 2 * GIB + 256 * MIB))
    sim.assert_true_and_open()


def test_pods_that_would_not_fit_are_named_and_not_even_the_growth_is_made(node):
    sim = node(cpus=4, pods=CROWD)
    result = sim.json("sim --cpus 2 --memory 4Gi", code=4)
    assert (result["status"], result["must_go"]) == ("refused", ["default/batch"])
    assert "--force" in sim.run("sim --cpus 2 --evict", code=4).stderr
    dry = sim.run("sim --cpus 2 --evict --force --dry-run").stdout
    assert "to 2 CPUs and 2 GiB, evicting default/batch. Nothing was changed." in dry
    assert (sim.size, sim.rig.capacities("cpu"), sim.rig.pod_names()) == (
        (4, 2 * GIB),
        ["4"],
        {"db", "batch"},
    )
    sim.assert_let_go("Failed")
    assert sim.json("sim --cpus 2 --evict --force")["evicted"] == ["default/batch"]
    assert (sim.size[0], sim.rig.pod_names()) == (2, {"db"})


@pytest.mark.parametrize(
    ("description", "words", "cure"),
    [
        ({"policy": "absent"}, "--cpus 3", "hotplug install --cluster"),
        ({"max_cpus": 4}, "--cpus 5", "at most 4 CPUs"),
        ({}, "--memory 1Gi", "at least 2 GiB"),
        ({}, "--cpus -2", "at least 1 CPU"),
        ({"kubelet": kubelet(cpu_manager_policy="static")}, "--cpus 3", "restart_kubelet"),
    ],
)
def test_a_refusal_names_the_cure_and_touches_nothing(node, description, words, cure):
    sim = node(**description)
    assert cure in sim.run(f"sim {words}", code=4).stderr
    assert (sim.size, sim.rig.events("MachineResizeFailed")) == ((2, 2 * GIB), [])


def test_the_static_cpu_manager_is_no_obstacle_to_more_memory(node):
    assert node(kubelet=kubelet(cpu_manager_policy="static")).call(memory=3 * GIB).status == "resized"


def test_a_cap_a_full_host_a_pause_and_a_stopped_daemon_are_refusals(node):
    sim = node()
    sim.hypervisor.host_free_memory = 3 * GIB
    assert "has 1 GiB to spare" in str(sim.call(memory=4 * GIB, host_reserve=2 * GIB).error)
    sim.rig.write("etc/hotplug/cap.yaml", "cpus: 3\n")
    assert "cap file" in str(sim.call(cpus=4).error)
    sim.rig.api.annotate("hotplug.internal/paused", "true")
    assert "paused" in str(sim.call(cpus=3).error)
    sim.rig.api.annotate("hotplug.internal/paused", None)
    sim.rig.stop()
    assert "not reporting" in str(sim.call(cpus=3).error)
    assert sim.size == (2, 2 * GIB)


def test_a_shrink_that_someone_else_has_prepared_is_left_alone(node):
    sim = node(cpus=4)
    sim.rig.from_laptop("shrink prepare --cpus 3")
    assert "shrink finish" in sim.run("sim --cpus 2", code=4).stderr
    assert (sim.size[0], sim.rig.capacity("cpu")) == (4, "3")


def test_a_second_resize_is_refused_while_the_first_lives(node):
    sim, others = node(), []

    def slowly(resize, *arguments, **more):
        others.append(sim.call(cpus=8, by="second"))
        resize(*arguments, **more)

    assert (
        sim.call(cpus=3, by="first", lease=0.5, driver=Through(sim.hypervisor, resize=slowly)).error is None
    )
    assert (others[0].status, sim.size[0]) == ("refused", 3)
    assert "first is resizing sim" in str(others[0].error)


def test_a_relative_size_is_not_added_twice_when_it_is_picked_up(node):
    sim, wanted = node(), Wanted(cpus=Amount(2, relative=True))

    def half(resize, vm, change, **_):
        resize(vm, VmChange(expected=vm.size, size=VmSize(cpus=3, memory_bytes=2 * GIB)))
        raise HypervisorError("out of threads.")

    failed = sim.call(wanted, driver=Through(sim.hypervisor, resize=half))
    assert (
        str(failed.error)
        == "out of threads. The Node is at the size that the machine really has: 3 CPUs and 2 GiB."
    )
    assert "out of threads" not in json.dumps(sim.rig.api.events) + json.dumps(sim.rig.api.node)
    assert [sim.call(wanted).after.cpus for _ in range(2)] == [4, 6]


@pytest.mark.parametrize("cpus", [Amount(3), Amount(1, relative=True)])
def test_a_record_that_the_node_has_forged_gains_it_nothing(node, cpus):
    sim, wanted = node(), Wanted(cpus=cpus)
    sizes = {name: {"cpus": n, "memory_bytes": 2 * GIB} for name, n in (("before", 63), ("target", 64))}
    sim.rig.api.annotate(
        RECORD, json.dumps({"version": 1, "asked": str(wanted), "renewed": time.time()} | sizes)
    )
    assert sim.call(wanted).after.cpus == sim.size[0] == 3


def test_a_record_from_a_newer_hotplug_is_left_as_it_is(node):
    sim = node()
    sim.rig.api.annotate(RECORD, '{"version":3}')
    assert "from a newer hotplug" in str(sim.call(cpus=3).error)
    assert (sim.size[0], sim.rig.api.annotations[RECORD]) == (2, '{"version":3}')


def test_cancelling_before_the_unplug_puts_the_node_back(node):
    sim, cancel = node(cpus=4), threading.Event()
    result = sim.call(cpus=2, cancel=cancel, say=lambda line: "Lowered" in line and cancel.set())
    assert (result.status, sim.size[0], sim.rig.capacities("cpu")) == ("cancelled", 4, ["4", "2", "4"])
    sim.assert_true_and_open()
    sim.assert_let_go("Failed")


def test_a_size_that_would_not_last_is_saved(node):
    sim = node()
    sim.hypervisor.next_start = VmSize(cpus=1, memory_bytes=8 * GIB)
    assert sim.call(cpus=2).status == "resized"
    assert sim.hypervisor.next_start == VmSize(cpus=2, memory_bytes=8 * GIB)


def test_other_managers_of_the_node_get_a_warning(node):
    sim = node()
    sim.rig.api.annotate("cluster.x-k8s.io/machine", "workers-abcde")
    sim.rig.api.annotate("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true")
    warnings = sim.run("sim --cpus 3 --dry-run").stderr
    assert ("Cluster API" in warnings, "cluster-autoscaler" in warnings) == (True, True)


def test_a_selector_stops_at_the_first_failure(node):
    sim = node()
    labels = {"kubernetes.io/hostname": "sim"}
    sim.rig.api.nodes.put(
        "a-bare-one", {"kind": "Node", "metadata": {"name": "a-bare-one", "labels": labels}}
    )
    flags = "-l kubernetes.io/hostname=sim --cpus 3"
    result = sim.json(f"{flags} --parallel 1", code=4)
    assert ([each["node"] for each in result["nodes"]], result["skipped"]) == (["a-bare-one"], ["sim"])
    assert sim.size[0] == 2
    assert [each["status"] for each in sim.json(f"{flags} --dry-run", code=4)["nodes"]] == [
        "refused",
        "planned",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--cpus 3", "either a NODE or --selector"),
        ("sim --memory 32", "Give a unit"),
        ("sim --cpus +-1", "--cpus"),
        ("sim --cpus 1 --force", "without --evict"),
        ("nobody --cpus 3", 'no Node "nobody"'),
        ("-l no=such --cpus 3", "no Node has the labels"),
    ],
)
def test_bad_usage_exits_2(rig, words, message):
    files = ("--kubeconfig", rig.node.admin_kubeconfig, "--hypervisors", rig.node.hypervisors_file)
    assert message in hotplug("resize", *words.split(), *files, code=2).stderr


def test_the_daemon_loads_nothing_that_only_resizing_needs():
    code = "import sys, hotplug.cli.run; print(*[name for name in sys.modules if 'resiz' in name])"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout
    assert loaded.split() == ["hotplug.model.resize"]  # it reads the record


def test_a_retry_with_a_longer_timeout_keeps_the_node_low_while_its_unplug_may_go_on(node):
    def hang(*_, **__):
        raise UnfinishedError("it is still running.")

    sim = node(cpus=4)
    slow = Through(sim.hypervisor, resize=hang)
    for timeout in (30, 1200):
        result = sim.call(cpus=2, driver=slow, timeout=timeout, settle=0.05)
        assert (result.status, result.unplug_unfinished) == ("failed", True)
    assert sim.rig.capacities("cpu") == ["4", "2"]
    assert sim.call(cpus=2, timeout=1200).status == "resized"
    sim.assert_true_and_open()


def test_a_hypervisor_that_cannot_be_asked_stops_a_shrink_but_no_growth(node):
    def down():
        raise HypervisorError("no route.")

    sim = node()
    both = [Hypervisor(name="prod", connect=down), Hypervisor(name="dr", connect=lambda: sim.hypervisor)]
    results = [sim.call(cpus=count, hypervisors=both) for count in (3, 2)]
    assert ([each.status for each in results], sim.size[0]) == (["resized", "refused"], 3)
    assert "prod could not be asked: no route. It may run a clone" in str(results[1].error)


def test_a_growth_that_the_autoscaler_would_undo_gets_a_warning(node):
    sim = node()
    sim.rig.api.annotate("hotplug.internal/max-cpus", "4")
    assert "hotplug.internal/min-cpus" in sim.run("sim --cpus 3").stderr


def test_nobody_else_can_abort_a_shrink_whose_unplug_has_begun(node):
    sim = node(cpus=4)
    rig, called, may_end = sim.rig, threading.Event(), threading.Event()

    def slowly(resize, *arguments, **more):
        called.set()
        may_end.wait(60)
        resize(*arguments, **more)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(sim.call, cpus=2, driver=Through(sim.hypervisor, resize=slowly))
        assert called.wait(30)
        told = [
            rig.from_laptop(each, code=None).output for each in ("shrink abort", "status", "wait --cpus 4")
        ]
        rig.pods.add(Pod("wide", requests={"cpu": "3"}))
        may_end.set()
    result = running.result()
    assert (result.error, rig.capacities("cpu"), rig.pods.get("wide").phase) == (None, ["4", "2"], "Pending")
    assert "has begun to unplug" in told[0]
    assert "for a resize by hotplug resize" in told[1]
    assert "hotplug resize is shrinking sim" in told[2]
    assert "shrink abort" not in told[1] + told[2]


def test_an_operator_who_knows_that_the_unplug_is_over_can_force_the_abort(node):
    def hang(*_, **__):
        raise UnfinishedError("it is still running.")

    sim = node(cpus=4)
    assert sim.call(cpus=2, driver=Through(sim.hypervisor, resize=hang), settle=0.05).unplug_unfinished
    sim.rig.from_laptop("shrink abort", code=1)
    sim.rig.from_laptop("shrink abort --force")
    assert sim.rig.capacity("cpu") == "4"


def test_more_cpus_leave_the_memory_offline_that_somebody_has_left_so(node):
    sim = node(auto_online=False)
    blocks = set(sim.rig.machine.plug_memory("1Gi"))
    assert sim.call(Wanted(cpus=Amount(1, relative=True))).error is None
    assert (sim.rig.capacity("cpu"), set(sim.rig.machine.memory.offline)) == ("3", blocks)


def test_it_waits_for_a_daemon_that_is_only_starting(rig):
    with ExitStack() as stack:
        sim = Resizer(rig, stack)
        result = sim.call(
            cpus=3, settle=30, say=lambda line: "for the daemon" in line and rig.start(wait=False)
        )
    assert result.status == "resized"


@pytest.mark.parametrize("minutes", [10, -10])
def test_a_clock_that_is_minutes_off_changes_nothing(node, minutes):
    class Skewed(Clock):
        def now(self):
            return time.time() + 60 * minutes

    sim = node(cpus=4)
    result = sim.call(cpus=2, memory=3 * GIB, clock=ClusterClock(sim.api.server_time, Skewed()))
    assert result.status == "resized"
    assert abs(sim.status["renewed"] - time.time()) < 60


def test_a_relative_run_over_many_nodes_is_picked_up_and_then_is_over(node):
    sim, words = node(), "-l kubernetes.io/hostname=sim --cpus +1 --parallel 1"
    labels = {"kubernetes.io/hostname": "sim"}
    sim.rig.api.nodes.put("the-last", {"kind": "Node", "metadata": {"name": "the-last", "labels": labels}})
    for _ in range(2):
        sim.run(words, code=4)
        assert sim.size[0] == 3
    sim.rig.api.nodes.delete("the-last")
    assert sim.json(words)["nodes"][0]["status"] == "unchanged"
    assert sim.json(words)["nodes"][0]["after"]["cpus"] == 4
