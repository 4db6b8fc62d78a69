"""Interleavings too narrow to leave to chance, each played exactly. The referee judges every write."""

import errno
import json

import pytest

from hotplug.model.request import Request, Verb
from hotplug.planning.snapshot import Intent
from hotplug.reconcile.timers import SettleTimers
from tests.faults.actions import ACTIONS
from tests.faults.lives import DaemonLife
from tests.faults.referee import PREFIX, figures
from tests.faults.seams import GatedSysroot
from tests.faults.story import MIB
from tests.faults.trial import Trial, describe, quick_settings, run_once


@pytest.fixture
def trial():
    """With no daemon: a pass happens only when the test makes one."""
    with Trial() as trial:
        trial.make_daemon = None
        trial.settle()
        yield trial


@pytest.fixture
def attended(trial):
    """With a daemon, which has said that it takes requests."""
    trial.make_daemon = DaemonLife
    trial.start_daemon()
    trial.node.wait_for(lambda: state(trial).get("takes_requests"))
    trial.settle()
    return trial


def state(trial):
    return json.loads(trial.node.api.annotations.get(f"{PREFIX}state", "{}"))


def do(trial, action, form=1):
    trial.steps += 1
    with trial.changing():
        ACTIONS[action](trial, form)


def kill_at_next_patch(trial):
    """Make a pass that dies as soon as its patch of the Node has landed."""
    hooks = trial.node.world.hooks
    trial.node.on_write(lambda write: write.target.endswith("/status") and trial.stage.lives[-1].kill())
    assert trial.once().dead
    hooks.pop()


def cpus(trial):
    return figures(trial.node.api.node)["capacity", "cpu"] // 1000


def prepare(trial, *, remote=False, **request):
    trial.steps += 1
    trial.accepted, trial.story.may_offline = None, True
    trial.story.ceilings.append({"cpu": 2000, "memory": 1024 * MIB})
    return trial.send(Request(verb=Verb.PREPARE_SHRINK, **request), remote=remote)


@pytest.mark.parametrize("write", range(1, 18))
def test_a_resize_killed_before_any_write_is_finished_and_can_be_undone(trial, write):
    do(trial, "plug_cpu")
    do(trial, "plug_memory")
    assert trial.once(killed_at=write).dead
    do(trial, "unplug_memory")

    trial.conclude()


# With the kubelet's credentials, the taint takes three requests to set and three to lift.
KILLS = [
    (fence, admin, write)
    for fence, admin, writes in (("cordon", False, 10), (True, True, 10), (True, False, 14))
    for write in range(1, writes + 1)
]


@pytest.mark.parametrize(("fence", "admin", "write"), KILLS)
def test_a_raise_killed_before_any_write_loses_no_pod_to_a_stalled_kubelet(fence, admin, write):
    with Trial(settings=quick_settings(fence=fence, fence_timeout=0.1), admin=admin) as trial:
        trial.make_daemon = None
        trial.settle()
        for action in ("add_waiting_pods", "kubelet_stalls", "plug_cpu"):
            do(trial, action)
        assert trial.once(killed_at=write).dead

        trial.once()
        assert (cpus(trial), trial.node.observed().fence) == (3, None)
        assert trial.node.pods.get("waiting-cpu").phase == "Pending"

        trial.conclude()
        assert trial.node.pods.get("waiting-cpu").phase == "Running"


def test_a_kill_after_widening_a_hold_does_not_pass_our_swap_for_the_kubelets(trial):
    do(trial, "plug_cpu")
    trial.settle()
    do(trial, "swap")
    kill_at_next_patch(trial)

    trial.once()

    assert trial.node.api.annotations[f"{PREFIX}swap"] == f"{2097148 << 10},{1 << 30}"


def test_a_kill_and_a_deleted_hold_together_do_not_pass_our_size_for_the_kubelets(trial):
    do(trial, "plug_cpu")
    kill_at_next_patch(trial)
    do(trial, "spoil_hold", 4)

    trial.once()
    do(trial, "kubelet_reports")

    assert cpus(trial) == 4


def test_a_hold_that_outlives_its_kubelet_is_recognised_after_an_outage(trial):
    do(trial, "cap")
    trial.settle()
    trial.node.clock.advance(300)
    do(trial, "kubelet_restart", 0)  # at the old one's size, so the cap's hold takes its first report
    do(trial, "api-down")
    do(trial, "plug_cpu")
    trial.once()
    do(trial, "cap", 0)
    trial.heal()

    trial.once()
    do(trial, "kubelet_reports")

    assert cpus(trial) == 4


def test_a_clock_set_back_does_not_hide_the_kubelets_first_report(trial):
    do(trial, "plug_cpu")
    do(trial, "kubelet_restart", 1)
    do(trial, "plug_cpu")

    def across_the_jump(wiring):
        wiring.kubelets.current()
        do(trial, "clock-back")
        do(trial, "kubelet_reports")
        return wiring.one_shot.run_node()

    trial.command(across_the_jump).join()

    assert cpus(trial) == 5


def test_a_clock_set_back_does_not_pass_the_old_kubelets_report_for_the_new_ones(trial):
    do(trial, "clock-back")
    do(trial, "plug_cpu")
    do(trial, "kubelet_restart", 1)
    do(trial, "plug_cpu")

    trial.once()

    assert cpus(trial) == 3
    trial.conclude()


def test_a_balloon_that_settles_during_a_pass_makes_another_due():
    now = [0.0]
    watches = SettleTimers(quick_settings(), clock=lambda: now[0])
    assert not watches.steady("balloon", 1, 30)
    now[0] = 30.1

    assert watches.next_due(since=29.9) == 0
    assert watches.next_due(since=30.05) == float("inf")


def test_a_daemon_whose_watch_lags_does_not_undo_a_prepared_shrink(trial):
    def lagging(wiring):
        machine, _ = wiring.daemon_reconcilers(SettleTimers(wiring.settings))
        machine.run(Intent())  # fills its copy of the Node, which no watch then keeps up
        assert prepare(trial, cpus=2).join().result
        return machine.run(Intent())

    assert trial.command(lagging).join().result.applied == []
    assert trial.node.cgroups.read().cpu_weight == 71


def hold_between_two_parts(trial, **options):
    """Begin a shrink, and hold it once its first memory block is offline."""

    def hold(write):
        if write.target.endswith("memory15/state") and write.value == "offline":
            trial.stage.set_trap("write", 1)

    trial.node.on_write(hold)
    life = prepare(trial, cpus=2, memory=1792 * MIB, offline=True, **options)
    trap = trial.node.wait_for(lambda: trial.stage.last_trap, 60)
    assert trap.sprung.wait(60)
    return life, trap


def test_parts_that_go_offline_after_the_shrink_has_ended_are_put_back(trial):
    life, trap = hold_between_two_parts(trial)
    do(trial, "clock-forward")
    trap.released.set()

    assert "aborted" in str(life.join().error)
    assert (trial.node.machine.memory.offline, cpus(trial)) == (set(), 3)


@pytest.mark.parametrize("remote", [False, True], ids=["node", "laptop"])
def test_parts_that_go_offline_after_an_abort_was_asked_for_are_put_back(attended, remote):
    trial = attended
    life, trap = hold_between_two_parts(trial, remote=remote)
    abort = trial.send(Request(verb=Verb.ABORT_SHRINK), remote=remote)
    assert "took this one's place" in str(life.join().error)
    trap.released.set()

    assert abort.join().result.aborted
    assert (trial.node.machine.memory.offline, cpus(trial)) == (set(), 3)


@pytest.mark.parametrize("ending", ["shrink_abort", "shrink_deadline"])
@pytest.mark.parametrize("remote", [False, True], ids=["node", "laptop"])
def test_the_daemon_completes_the_shrink_of_a_killed_command(attended, remote, ending):
    trial = attended
    life, trap = hold_between_two_parts(trial, remote=remote)
    trial.kill(life)
    trap.released.set()

    trial.node.wait_for(lambda: state(trial)["response"]["phase"] == "done")
    assert (trial.node.machine.memory.offline, cpus(trial)) == ({14, 15}, 2)

    do(trial, ending)
    trial.conclude()
    assert (trial.node.machine.memory.offline, cpus(trial)) == (set(), 3)


def test_a_command_carries_on_the_shrink_of_a_killed_daemon(attended):
    trial = attended
    life, trap = hold_between_two_parts(trial)
    trial.kill(trial.daemons[0])
    trap.released.set()

    assert life.join().result
    assert (trial.node.machine.memory.offline, cpus(trial)) == ({14, 15}, 2)


def assert_the_unplug_is_no_surprise(trial):
    with trial.changing() as node:
        node.machine.unplug_memory("256Mi")

    assert trial.send(Request(verb=Verb.FINISH_SHRINK)).join().result
    assert trial.node.api.condition("HotUnplugDetected")["status"] == "False"


def test_a_balloon_inflating_during_a_shrink_makes_it_no_surprise(trial):
    assert prepare(trial, memory=1792 * MIB).join().result
    do(trial, "balloon", 2)
    trial.once()
    assert_the_unplug_is_no_surprise(trial)


@pytest.mark.parametrize("phase", ["tightening", "offlining"])
def test_no_part_goes_offline_once_the_record_that_the_pods_fit_is_lost(trial, phase):
    """Until it has been made again: the request is still there, so the shrink goes on."""
    recorded = []

    def lose(write):
        if f'"phase":"{phase}"' in str(write.value):
            trial.node.world.hooks.remove(lose)
            do(trial, "state-deleted")

    trial.node.on_write(lose)
    trial.node.on_write(
        lambda w: w.target.endswith("/online") and recorded.append(state(trial).get("shrink"))
    )

    assert prepare(trial, cpus=2, offline=True).join().result
    assert lose not in trial.node.world.hooks
    assert [(each["ready"], each["offlined"]["cpus"]) for each in recorded] == [(True, "2")]

    assert trial.send(Request(verb=Verb.ABORT_SHRINK)).join().result
    assert (len(trial.node.machine.cpus.online), cpus(trial)) == (3, 3)


@pytest.mark.parametrize("interruption", ["kill", "outage"])
def test_our_own_kubepods_limits_do_not_pass_for_a_new_kubelets(trial, interruption):
    do(trial, "unplug_cpu", 3)
    trial.settle()
    do(trial, "kubelet_restart", 0)
    do(trial, "plug_cpu")  # back to the old kubelet's size, whose hold is still there
    if interruption == "kill":
        trial.node.on_write(
            lambda w: "cpu.weight" in w.target and trial.stage.lives[-1].kill(), until_healed=True
        )
    else:
        do(trial, "api-down")
    trial.once()
    trial.heal()

    trial.once()
    do(trial, "kubelet_reports")

    assert cpus(trial) == 3


def test_a_pass_that_outlasts_its_kubelet_does_not_pass_our_size_for_the_new_ones(trial):
    own = figures(trial.node.api.node)["capacity", "memory"]
    do(trial, "cap", 2)
    do(trial, "unplug_cpu", 3)

    def restart(write):
        if write.target.endswith("/status"):  # the lowering, which kubepods follows
            trial.node.world.hooks.remove(restart)
            do(trial, "plug_cpu")
            trial.node.clock.advance(300)
            do(trial, "kubelet_restart", 0)  # at the old one's size, so the hold takes its first report

    trial.node.on_write(restart)
    trial.once()
    trial.once()

    assert f"capacity/memory={own // 1024}Ki" in trial.node.api.annotations[f"{PREFIX}stale"]
    trial.conclude()


def test_a_deleted_pod_runs_on_while_the_kubelet_is_down_and_may_still_be_corrected(trial):
    container = trial.node.pods.container("default/web/main")
    before = container.score()
    do(trial, "kubelet_down")
    do(trial, "plug_memory")

    def delete_in_mid_update(write):
        if write.kind == "cri" and "web" in trial.node.pods:
            trial.node.pods.delete("web")

    trial.node.on_write(delete_in_mid_update)
    trial.once()
    assert "web" not in trial.node.pods
    assert container.score() > before
    trial.settle()


@pytest.mark.parametrize("mark", ["prepare-shrink", "lowering", "tightening", "done"])
def test_a_balloon_inflating_while_a_shrink_is_prepared_makes_it_no_surprise(trial, mark):
    def inflate(write):
        if f':"{mark}"' in str(write.value):
            trial.node.world.hooks.remove(inflate)
            do(trial, "balloon", 1)

    trial.node.on_write(inflate)
    assert prepare(trial, memory=1792 * MIB).join().result
    assert inflate not in trial.node.world.hooks
    assert_the_unplug_is_no_surprise(trial)


def test_an_older_policy_still_keeps_the_node_within_kubepods():
    with Trial(describe(policy="older")) as trial:
        trial.make_daemon = None
        trial.settle()
        assert prepare(trial, cpus=2).join().result
        do(trial, "swap")
        trial.once()
        do(trial, "systemd-down")

        trial.send(Request(verb=Verb.ABORT_SHRINK)).join()

        assert cpus(trial) == 2


def test_a_policy_that_returns_does_not_raise_the_node_with_the_fences_record(trial):
    do(trial, "plug_cpu")
    trial.settle()
    do(trial, "policy-removed")
    with trial.changing() as node:
        node.kubelet.step()
    assert cpus(trial) == 3

    trial.settle()

    assert cpus(trial) == 4


def test_a_new_kubelet_with_other_swap_does_not_inherit_the_held_figures_as_its_own(trial):
    own = figures(trial.node.api.node)["capacity", "memory"]
    do(trial, "swap", 0)
    do(trial, "cap", 2)
    trial.once()
    do(trial, "swap", 1)
    trial.node.clock.advance(300)
    do(trial, "kubelet_restart", 0)  # the policy goes on holding its memory, though not its swap

    trial.once()

    assert f"capacity/memory={own // 1024}Ki" in trial.node.api.annotations.get(f"{PREFIX}stale", "")
    trial.settle()


@pytest.mark.parametrize("name", ["oom_score_adj", "memory.swap.max"])
def test_a_container_can_exit_just_before_its_score_or_limit_is_read(trial, name):
    do(trial, "plug_memory")
    trap = trial.stage.set_trap("read", 1, name)
    life = trial.command(run_once)
    assert trap.sprung.wait(60)
    with trial.changing() as node:
        for pod in node.pods:
            for container in [each for each in pod.containers.values() if each.running]:
                container.exit(reuse_pid=True)
    trap.released.set()

    assert life.join().result.errors == ()
    trial.conclude()


@pytest.mark.parametrize("name", ["oom_score_adj", "memory.swap.max", "cgroup.procs"])
def test_a_container_that_cannot_be_read_is_reported_and_left_alone(trial, name):
    trial.stage.unreadable[name] = errno.EIO
    do(trial, "plug_memory")

    trial.once()

    pending = trial.node.api.condition("HotPlugPending")
    assert pending["reason"] == "ContainerUpdateFailed"
    assert "Input/output error" in pending["message"]
    assert trial.node.runtime.updates == []
    trial.conclude()


def test_a_loss_between_two_reads_is_not_counted_in_what_the_kernel_keeps(trial, monkeypatch):
    """A shrink would then promise more memory than it leaves."""
    machine, read_file, losses = trial.node.machine, GatedSysroot.read_file, ["unplug_memory"]
    kept_by_kernel = 2048 * MIB - machine.memory.total

    def lose_before_the_count_of_pages(sysroot, path, **options):
        if path.endswith("/zoneinfo") and losses:
            do(trial, losses.pop(), 0)
        return read_file(sysroot, path, **options)

    monkeypatch.setattr(GatedSysroot, "read_file", lose_before_the_count_of_pages)
    do(trial, "unplug_memory", 0)
    trial.once()

    assert not losses
    written = (each.node["metadata"].get("annotations", {}) for each in trial.node.api.history)
    states = [json.loads(each[f"{PREFIX}state"]) for each in written if f"{PREFIX}state" in each]
    assert {each["overhead"] for each in states} == {kept_by_kernel}
