"""The fence, beside a simulated kubelet whose watch and status writes the test controls."""

import json
import signal
import subprocess
import sys
import time

import pytest

from hotplug.planning.snapshot import Intent
from hotplug.sim import Pod
from hotplug.sim.api.errors import ApiError
from hotplug.sim.kubelet.workload import amounts
from tests.integration.rig import kubelet

FENCE, TAINT = "hotplug.internal/fence", "hotplug.internal/resizing"
CAP = "etc/hotplug/cap.yaml"
RELEASED_FENCE_FIELDS = {
    *("version", "boot", "kind", "since", "timeout", "owns_cordon", "marker", "before", "kubelet_reported")
}
WIDE = Pod("wide", requests={"cpu": "2200m"})
# With the kubelet's credentials the taint and its record are two writes, and with an admin's they are one.
WAYS = pytest.mark.parametrize("way", ["cordon", "taint", "admin's taint"])


@pytest.fixture
def late(build):
    """A converged node whose kubelet hears nothing more until `catch_up`."""

    rigs = []

    def make(way="taint", *, daemon=True, settings=None, **description):
        rig = build(**description)
        ways = {
            "cordon": {"fence": "cordon"},
            "admin's taint": {"kubeconfig": str(rig.node.admin_kubeconfig)},
        }
        rig.configure(**ways.get(way, {}) | (settings or {}))
        rig.run("run --once")
        if daemon:
            rig.start()
        rig.node.kubelet.watch.pause()
        rigs.append(rig)
        return rig

    yield make
    for rig in rigs:  # or a stopping daemon would wait for its proof
        catch_up(rig)


def catch_up(rig):
    rig.node.kubelet.watch.resume()
    rig.node.kubelet.step()


def closed_by(node):
    spec = node["spec"]
    tainted = any(taint["key"] == TAINT for taint in spec.get("taints", ()))
    return "taint" if tainted else "cordon" if spec.get("unschedulable") else None


def is_open(rig):
    return closed_by(rig.api.node) is None and FENCE not in rig.api.annotations


def story(rig):
    """The Node's CPUs and what closed it, through every stored version."""
    states = [(each.node["status"]["capacity"]["cpu"], closed_by(each.node)) for each in rig.api.history]
    return [state for index, state in enumerate(states) if not index or state != states[index - 1]]


def raise_cpus(rig, to="3"):
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: rig.capacity("cpu") == to)


@WAYS
def test_waiting_pod_is_bound_only_once_the_kubelet_has_seen_the_raise(late, way):
    rig, kind = late(way), way.split()[-1]
    pod = rig.pods.add(WIDE)
    raise_cpus(rig)
    rig.node.kubelet.step()  # from its old copy, which proves nothing
    assert rig.json("status")["fence"] == rig.json("plan --exit-code", code=3)["fence"] == kind
    assert "fenced" in rig.run("wait --cpus 3 --timeout 50ms", code=3).stderr
    assert pod.phase == "Pending"
    catch_up(rig)
    rig.run("wait --cpus 3")
    assert pod.phase == "Running"
    assert story(rig) == [("2", None), ("2", kind), ("3", kind), ("3", None)]
    assert is_open(rig)
    assert not rig.conditions_ever_true()


def test_with_the_fence_off_the_node_is_never_closed_and_a_late_kubelet_refuses_the_pod(late):
    rig = late(settings={"fence": False})
    pod = rig.pods.add(WIDE)
    raise_cpus(rig)
    assert (pod.phase, pod.reason) == ("Failed", "OutOfcpu")
    assert story(rig) == [("2", None), ("3", None)]


@WAYS
def test_without_proof_the_raise_is_taken_back_reported_and_tried_again(late, way):
    rig, kind = late(way, settings={"fence_timeout": "600ms"}), way.split()[-1]
    pod = rig.pods.add(WIDE)
    rig.machine.plug_cpus(1)
    assert "taken back" in rig.wait_reason("RaiseUnconfirmed")["message"]
    assert story(rig)[:5] == [("2", None), ("2", kind), ("3", kind), ("2", kind), ("2", None)]
    assert pod.phase == "Pending"
    assert rig.wait_for(lambda: rig.events("FailedNodeResize"))
    catch_up(rig)
    rig.wait_for(lambda: pod.phase == "Running")
    rig.wait_reason("UpToDate")


def test_proof_of_one_raise_is_no_proof_of_the_next(late):
    rig = late()
    raise_cpus(rig)
    rig.node.kubelet.watch.advance(100)
    rig.node.kubelet.prompt = False
    raise_cpus(rig, "4")
    rig.node.kubelet.step()
    assert rig.json("plan")["changes"] == []
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))


def test_a_loss_behind_a_fence_lowers_what_the_raise_is_taken_back_to(late):
    rig = late(cpus=3, settings={"fence_timeout": "6s"})
    raise_cpus(rig, "4")
    rig.machine.unplug_cpus(2)
    rig.wait_for(lambda: rig.capacity("cpu") == "2")
    rig.machine.plug_cpus(2)
    rig.wait_for(lambda: rig.capacity("cpu") == "4")
    rig.stop()
    assert story(rig)[-2:] == [("2", "taint"), ("2", None)]


@pytest.mark.parametrize("cause", ["cap", "balloon", "huge pages", "abort", "uninstall"])
def test_every_rise_is_fenced(build, cause):
    rig = build(cpus=4, memory="4Gi")
    fall, rise = {
        "cap": (lambda: rig.write(CAP, "cpus: 2\n"), lambda: rig.node.tree.remove(CAP)),
        "balloon": (lambda: rig.machine.set_balloon("1Gi"), lambda: rig.machine.set_balloon(0)),
        "huge pages": (
            lambda: rig.machine.set_hugepages("2Mi", 64),
            lambda: rig.machine.set_hugepages("2Mi", 0),
        ),
        "abort": (lambda: rig.run("shrink prepare --cpus 2"), lambda: rig.run("shrink abort")),
        "uninstall": (lambda: rig.write(CAP, "cpus: 2\n"), lambda: rig.run("uninstall")),
    }[cause]
    whole = rig.api.node["status"]["allocatable"]
    fall()
    rig.run("run --once")
    rig.node.kubelet.step()
    low = rig.api.node["status"]["allocatable"]
    rig.api.history.clear()
    rise()
    if cause != "uninstall":
        rig.run("run --once")
    risen = (v.node for v in rig.api.history if amounts(v.node["status"]["allocatable"]) - amounts(low))
    assert closed_by(next(risen)) == "taint"
    assert rig.api.node["status"]["allocatable"] == whole != low
    assert is_open(rig)


@pytest.mark.parametrize("second", ["raise", "loss"])
def test_a_write_of_the_kubelets_that_crosses_ours_moves_no_figure(late, second):
    rig = late(memory="4Gi")
    raise_cpus(rig)
    rig.node.kubelet.step()
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))
    rig.node.kubelet.watch.pause()
    rig.machine.plug_memory("128Mi") if second == "raise" else rig.machine.unplug_memory("128Mi")
    rig.wait_for(lambda: len(rig.capacities("memory")) == 2)
    rig.node.kubelet.step()
    assert (rig.capacities("cpu"), len(rig.capacities("memory"))) == (["2", "3"], 2)


def knock_down_and_mend(rig):
    """A write of the kubelet's crosses a raise of memory, and lowers the CPUs that were held before."""
    raise_cpus(rig)
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))
    rig.node.kubelet.watch.pause()
    rig.machine.plug_memory("2Gi")
    rig.wait_for(lambda: rig.capacity("memory") == "4050756Ki")
    rig.node.kubelet.step()
    rig.wait_for(lambda: rig.capacities("cpu") == ["2", "3", "2", "3"])


def test_under_the_released_policy_a_crossing_write_is_mended_behind_the_fence(late):
    rig = late(policy="older")
    knock_down_and_mend(rig)
    assert closed_by(rig.api.node) == "taint"
    catch_up(rig)
    rig.node.wait_converged()


def test_a_figure_that_was_knocked_down_and_mended_is_not_taken_back(late):
    rig = late(policy="older", settings={"fence_timeout": "4s"})
    knock_down_and_mend(rig)
    rig.stop()
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("3", "1953604Ki")
    assert rig.condition()["reason"] == "RaiseUnconfirmed"


def test_a_raise_that_is_refused_is_retried_behind_one_fence_and_then_reported(late):
    rig = late(settings={"fence_timeout": "3s"})
    patch_node = rig.api.patch_node

    def no_markers(name, patch, **options):
        if "marker-" in str(patch):
            raise ApiError(403, "denied by a webhook")
        return patch_node(name, patch, **options)

    rig.api.patch_node = no_markers
    rig.machine.plug_cpus(1)
    rig.wait_reason("RaiseUnconfirmed")
    rig.wait_for(lambda: is_open(rig))
    assert story(rig) == [("2", None), ("2", "taint"), ("2", None)]


def test_a_failure_is_forgotten_once_nothing_is_left_to_raise(late):
    rig = late(settings={"fence_timeout": "600ms"})
    rig.machine.plug_cpus(1)
    rig.wait_reason("RaiseUnconfirmed")
    rig.node.kubelet.restart()
    rig.wait_for(lambda: "failures" not in rig.api.annotations["hotplug.internal/state"])


def test_a_kubelet_that_writes_seldom_is_given_longer(late):
    rig = late(kubelet=kubelet(status_period=300))
    raise_cpus(rig)
    assert json.loads(rig.api.annotations[FENCE])["timeout"] > 2 * 300


def test_other_taints_are_kept_whole(late):
    rig = late("taint")
    theirs = [{"key": "gpu", "value": "a", "effect": "PreferNoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}]
    rig.api.patch_node("sim", {"spec": {"taints": theirs}}, agent="kubectl")
    raise_cpus(rig)
    assert rig.api.node["spec"]["taints"] == [{"key": TAINT, "effect": "NoSchedule"}, *theirs]
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))
    assert rig.api.node["spec"]["taints"] == theirs


@WAYS
def test_an_operators_cordon_outlasts_the_fence(late, way):
    rig = late(way)
    rig.cordon(True)
    raise_cpus(rig)
    catch_up(rig)
    rig.wait_for(lambda: FENCE not in rig.api.annotations and closed_by(rig.api.node) != "taint")
    assert closed_by(rig.api.node) == "cordon"


def test_a_cordon_that_was_lifted_and_set_again_unseen_is_the_operators(late):
    rig = late("cordon")
    raise_cpus(rig)
    with rig.node.lock:
        for cordoned in (None, True):
            rig.api.patch_node("sim", {"spec": {"unschedulable": cordoned}}, agent="kubectl")
    catch_up(rig)
    rig.wait_for(lambda: FENCE not in rig.api.annotations)
    assert closed_by(rig.api.node) == "cordon"


@pytest.mark.parametrize("paused", ["false", "true"])
def test_a_node_that_is_opened_before_the_proof_is_closed_again(late, paused):
    rig = late("cordon")
    rig.cordon(True)
    raise_cpus(rig)
    rig.api.annotate("hotplug.internal/paused", paused)
    rig.cordon(False)
    rig.wait_for(lambda: closed_by(rig.api.node))
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))


def test_the_fence_does_not_lift_the_cordon_of_an_unplug(late):
    rig = late("cordon", memory="4Gi", settings={"on_unplug": "cordon"})
    raise_cpus(rig)
    rig.machine.unplug_memory("512Mi")
    rig.wait_for(lambda: rig.json("status")["cordoned_by_hotplug"])
    catch_up(rig)
    rig.wait_for(lambda: FENCE not in rig.api.annotations)
    assert [state for state in story(rig) if not state[1]] == [("2", None)]


def test_the_end_of_an_unplug_does_not_lift_the_fence(late):
    rig = late("cordon", settings={"on_unplug": "cordon"})
    rig.machine.offline_cpus([1])
    rig.wait_for(lambda: closed_by(rig.api.node))
    rig.machine.online_cpus([1])
    rig.wait_reason("NothingLost", "HotUnplugDetected")
    assert story(rig)[-2:] == [("1", "cordon"), ("2", "cordon")]
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))


@WAYS
@pytest.mark.parametrize(
    "event", ["stop", "reboot", "kubelet restart", "kubelet down", "pause", "blind", "garbled"]
)
def test_no_node_stays_closed(late, way, event):
    rig = late(way, settings={"fence_timeout": "2s"} if event == "stop" else {})
    raise_cpus(rig)
    {
        "stop": rig.stop,
        "reboot": rig.node.reboot,
        "kubelet restart": rig.node.kubelet.restart,
        "kubelet down": rig.node.kubelet.stop,
        "pause": lambda: (rig.api.annotate("hotplug.internal/paused", "true"), catch_up(rig)),
        "blind": lambda: (rig.node.inject("meminfo-vanishes"), catch_up(rig)),
        "garbled": lambda: rig.api.annotate(FENCE, "{"),
    }[event]()
    rig.wait_for(lambda: is_open(rig))
    assert rig.capacity("cpu") == ("2" if event == "stop" else "3")


def test_a_daemon_that_is_stopped_waits_a_little_for_the_proof(late):
    rig = late()
    raise_cpus(rig)
    rig.node.kubelet.watch.lag = 0.5
    rig.node.kubelet.watch.resume()
    rig.stop()
    assert story(rig)[-2:] == [("3", "taint"), ("3", None)]


def test_a_raise_that_a_stopping_daemon_took_back_is_not_mistaken_for_the_kubelets_size(late):
    rig = late(settings={"fence_timeout": "4s"})
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: story(rig)[-1] == ("3", "taint"))
    catch_up(rig)
    rig.node.wait_converged()
    rig.node.kubelet.watch.pause()
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: story(rig)[-1] == ("4", "taint"))
    rig.stop()
    assert story(rig)[-1] == ("3", None)

    rig.api.annotate("hotplug.internal/stale", None)
    rig.start()
    rig.wait_for(lambda: "hotplug.internal/stale" in rig.api.annotations)
    assert "capacity/cpu=2," in rig.api.annotations["hotplug.internal/stale"]


def test_a_paused_node_takes_an_unproven_raise_back(late):
    rig = late(settings={"fence_timeout": "2s"})
    raise_cpus(rig)
    rig.api.annotate("hotplug.internal/paused", "true")
    rig.wait_for(lambda: is_open(rig))
    assert story(rig)[-2:] == [("2", "taint"), ("2", None)]


def test_a_command_that_gets_no_proof_fails_with_the_node_open(late):
    rig = late(daemon=False, settings={"fence_timeout": "200ms"})
    rig.machine.plug_cpus(1)
    assert "taken back" in rig.run("run --once", code=1).stderr
    attempt, told = [("2", "taint"), ("3", "taint"), ("2", "taint"), ("2", None)], story(rig)
    assert told == [("2", None), *attempt * max(1, len(told) // 4)]  # a slow command finds its retry due
    catch_up(rig)
    rig.run("run --once")  # a person's request does not wait for the backoff
    assert rig.capacity("cpu") == "3"


@pytest.mark.parametrize(
    ("ending", "then"), [("SIGTERM", ""), ("SIGKILL", "run --once"), ("SIGKILL", "uninstall")]
)
def test_a_command_that_is_ended_leaves_no_fence_that_the_next_does_not_lift(late, ending, then):
    rig = late(daemon=False)
    rig.machine.plug_cpus(1)
    command = [sys.executable, "-m", "hotplug", "run", "--once", "--sysroot", rig.node.sysroot]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        rig.wait_for(lambda: rig.capacity("cpu") == "3", 60)
        process.send_signal(getattr(signal, ending))
    if then:
        assert closed_by(rig.api.node) == "taint"
        catch_up(rig)
        rig.run(then)
    assert is_open(rig)
    assert rig.capacity("cpu") == ("3" if then == "run --once" else "2")


def test_with_no_way_to_taint_the_raise_is_withheld_and_both_cures_are_named(build):
    rig = build(cpus=3, fence_rights=False)
    rig.start()
    rig.machine.plug_cpus(1)
    message = rig.wait_reason("FenceFailed")["message"]
    assert ("`hotplug install --cluster`" in message, "`fence: cordon`" in message) == (True, True)
    assert "install --cluster" in rig.run("wait --cpus 4", code=1).stderr
    rig.from_laptop("install --cluster")
    rig.wait_for(lambda: rig.capacity("cpu") == "4" and is_open(rig))
    assert story(rig) == [("3", None), ("3", "taint"), ("4", "taint"), ("4", None)]


def test_a_raise_that_is_withheld_holds_up_no_fall(build):
    """The whole plan would have released the hold, so the hold that is left has had no dry run yet."""
    rig = build(cpus=3)
    rig.write(CAP, "cpus: 2\n")
    rig.machine.plug_memory("1Gi")
    rig.run("run --once")
    rig.api.fence_rights.set(False)
    rig.node.tree.remove(CAP)
    rig.machine.unplug_memory("1Gi")
    rig.run("run --once", code=1)
    assert (rig.capacity("cpu"), rig.capacity("memory")) == ("2", "1953604Ki")


@pytest.mark.parametrize("fence", [True, "cordon"])
def test_a_fence_that_a_webhook_refuses_raises_nothing_and_is_retried_without_a_write(build, fence):
    rig = build(settings={"fence": fence})
    rig.start()
    patch_node, refusals = rig.api.patch_node, []

    def only_status(name, patch, **options):
        if not options.get("status") and not options.get("dry_run"):
            refusals.append(patch)
            raise ApiError(403, "denied by a webhook")
        return patch_node(name, patch, **options)

    rig.api.patch_node = only_status
    rig.machine.plug_cpus(1)
    assert "denied by a webhook" in rig.wait_reason("FenceFailed")["message"]
    rig.wait_for(lambda: len(refusals) >= 6)
    recorded = [FENCE in version.node["metadata"].get("annotations", {}) for version in rig.api.history]
    assert (recorded == sorted(recorded), rig.capacities("cpu")) == (True, ["2"])
    rig.api.patch_node = patch_node
    rig.wait_for(lambda: rig.capacity("cpu") == "3" and is_open(rig))


def test_the_cordon_of_a_daemon_from_before_the_taint_is_lifted_even_with_no_way_to_taint(late):
    rig = late("cordon", daemon=False, fence_rights=False)
    rig.machine.plug_cpus(1)
    rig.wiring().one_shot.machine.run(Intent())  # and then it is killed
    assert json.loads(rig.api.annotations[FENCE]).keys() <= RELEASED_FENCE_FIELDS
    rig.configure()
    rig.start()
    catch_up(rig)
    rig.wait_for(lambda: is_open(rig))
    assert story(rig) == [("2", None), ("2", "cordon"), ("3", "cordon"), ("3", None)]


def test_the_kubelets_credentials_lift_the_taint_of_a_command_that_had_an_admins(late):
    rig = late("admin's taint", daemon=False)
    rig.machine.plug_cpus(1)
    rig.wiring().one_shot.machine.run(Intent())  # and then it is killed
    rig.configure()
    catch_up(rig)
    rig.run("run --once")
    assert story(rig)[-2:] == [("3", "taint"), ("3", None)]


def test_a_command_waits_for_its_turn_and_then_raises_the_node(late):
    rig = late(daemon=False, settings={"fence_timeout": "5s"})
    catch_up(rig)
    state = rig.state() | {
        "fence": {"closed": 0, "opened": 0, "repaid": time.monotonic() + 5.5, "witnessed": "m"}
    }
    rig.api.annotate("hotplug.internal/state", json.dumps(state))
    rig.machine.plug_cpus(1)
    assert any(change["field"] == "capacity.cpu" for change in rig.json("plan")["changes"])
    rig.run("run --once")
    closed = next(version.time for version in rig.api.history if closed_by(version.node))
    assert (closed >= state["fence"]["repaid"] - 5, rig.capacity("cpu")) == (True, "3")


def test_the_fence_annotation_names_its_format(late):
    rig = late()
    raise_cpus(rig)
    assert json.loads(rig.api.annotations[FENCE])["version"] == 1


def test_a_late_conflict_does_not_make_an_ending_process_leave_the_node_closed(rig):
    wiring = rig.wiring(api_timeout=5)
    rig.node.kubelet.watch.pause()
    rig.machine.plug_cpus(1)
    wiring.one_shot.machine.run(Intent())
    assert rig.node.observed().fence
    rig.api.fail(409, 2, method="PATCH")
    wiring.one_shot.machine.end_fence(patience=-60)  # its time is long over
    assert (rig.node.observed().fence, rig.capacity("cpu")) == (None, "2")


@pytest.mark.parametrize("status", [409, 500])
def test_a_process_that_ends_between_the_fences_two_writes_removes_its_record(rig, status):
    machine, patch_node = rig.wiring().one_shot.machine, rig.api.patch_node

    def cross_the_taint(name, patch, **options):
        if FENCE in rig.api.annotations and not options.get("dry_run"):
            machine.cancel()
            raise ApiError(status, "it has failed")
        return patch_node(name, patch, **options)

    rig.api.patch_node = cross_the_taint
    rig.machine.plug_cpus(1)
    machine.run(Intent())
    assert FENCE in rig.api.annotations
    rig.api.patch_node = patch_node
    machine.end_fence(patience=0)
    assert (FENCE in rig.api.annotations, closed_by(rig.api.node)) == (False, None)
