"""Properties of whole passes, over any sequence of changes and failures. Every write is judged as well."""

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from hotplug.sim import Pod
from tests.faults.actions import ACTIONS
from tests.faults.trial import Trial, describe, quick_settings, run_once

RESIZES = ["plug_cpu", "plug_memory", "unplug_cpu", "unplug_memory", "balloon", "swap"]
CHURN = ["add_pod", "delete_pod", "exit_container", "start_process", "kubelet_restart", "kubelet_reports"]
FAILURES = ["update-fails", "update-ignored", "runtime-down", "api-500", "api-409", "systemd-fails", "heal"]

steps = st.tuples(
    st.one_of(*map(st.sampled_from, (RESIZES, RESIZES, CHURN, FAILURES))),
    st.integers(0, 419),
    # What follows: no pass, a whole one, or one that is killed before that write.
    st.one_of(st.none(), st.just(0), st.integers(1, 9)),
)
paths = st.lists(steps, min_size=3, max_size=8)
quick = settings(
    max_examples=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate, Phase.shrink],
)


def without_daemon(description=None):
    trial = Trial(description, quick_settings(retry_min=0.001))
    trial.make_daemon = None
    return trial


def walk(trial, path):
    """Then the faults end, and the kubelet reports between two passes: the first may only release a hold."""
    trial.once()
    for action, form, killed_at in path:
        trial.steps += 1
        with trial.changing():
            ACTIONS[action](trial, form)
        if killed_at is not None:
            trial.once(killed_at=killed_at)
    trial.heal()
    trial.once()
    with trial.changing() as node:
        node.clock.advance(300)
        node.kubelet.step()
    trial.once()


@quick
@given(paths)
def test_any_path_ends_at_a_fresh_kubelets_figures(path):
    with without_daemon() as trial:
        walk(trial, path)

        assert trial.differences() == []


@quick
@given(paths, st.sampled_from(["current", "older", "absent"]))
def test_a_second_pass_plans_nothing_and_writes_nothing(path, policy):
    with without_daemon(describe(policy=policy)) as trial:
        walk(trial, path)
        writes = trial.stage.writes

        report = trial.command(run_once).join().result

        assert (report.changes, report.errors, trial.stage.writes) == ((), (), writes)


@quick
@given(paths)
def test_the_result_does_not_depend_on_the_path(path):
    with without_daemon() as trial:
        walk(trial, path)
        winding, machine = trial.node.observed(), trial.node.machine
        specs = [pod.workload.spec for pod in trial.node.pods if pod.phase == "Running"]

    # One step, from a larger machine with another kubelet, to the same machine and pods.
    with without_daemon(describe(cpus=8, memory="8Gi", pods=(Pod("other"), *specs))) as direct:
        direct.story.surprised = True
        with direct.changing() as node:
            node.machine.unplug_cpus(set(range(8)) - machine.cpus.online)
            node.machine.shift_memory(machine.memory.total - node.machine.memory.total)
            node.machine.set_swap(machine.memory.swap)
        direct.once()
        straight = node.observed()

    assert (winding.node, winding.kubepods) == (straight.node, straight.kubepods)
    for name, found in winding.containers.items():
        wanted = straight.containers[name]
        assert (found.oom_score_adj, found.swap_max) == (wanted.oom_score_adj, wanted.swap_max)
