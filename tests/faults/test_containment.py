"""One fault stays one fault: it holds nothing else up, floods nothing, and a hang is noticed."""

import socket
from collections import Counter

import pytest

from hotplug.daemon.loops import Loops
from hotplug.daemon.metrics import Metrics
from hotplug.daemon.recorder import ErrorRecorder
from hotplug.reconcile.timers import SettleTimers
from hotplug.sim import Pod
from hotplug.sim.runtime import UPDATE
from tests.faults.actions import plug_cpu, plug_memory, unplug_cpu
from tests.faults.referee import figures
from tests.faults.trial import Trial, describe, quick_settings

PODS = (Pod("stuck", requests={"memory": "256Mi"}), Pod("web", requests={"memory": "128Mi"}, replicas=5))
STATE = "hotplug.internal/state"
STUCK = "default/stuck/main"


def build_loops(wiring):
    observer, timers = wiring.observer, SettleTimers(wiring.settings)
    recorder = ErrorRecorder(observer, dry_run=False)
    return Loops(
        observer, *wiring.daemon_reconcilers(timers), timers, recorder, Metrics(), None, dry_run=False
    )


def change(trial, action, form=1):
    trial.steps += 1
    with trial.changing():
        action(trial, form)


def test_a_stuck_container_never_delays_the_node_and_is_reported_before_its_deadline():
    with Trial(describe(pods=PODS), quick_settings(cri_timeout=60.0)) as trial:
        node = trial.node
        trial.start_daemon()
        trial.settle()
        node.runtime.hang(container=STUCK)
        change(trial, plug_memory)
        node.wait_for(lambda: node.runtime.calls[UPDATE])

        change(trial, plug_cpu)

        node.wait_for(lambda: figures(node.api.node)["capacity", "cpu"] == 4000)
        node.wait_for(lambda: "runtime is slow" in node.api.condition("HotPlugPending")["message"])
        assert (node.runtime.calls[UPDATE], node.runtime.updates) == (1, [])  # that call has yet to end
        trial.conclude()


def test_a_stuck_container_costs_the_others_one_deadline_in_each_resize():
    with Trial(describe(pods=PODS), quick_settings(cri_timeout=1.0)) as trial:
        node, runtime, hung_before = trial.node, trial.node.runtime, []
        trial.start_daemon()
        trial.settle()
        runtime.hang(container=STUCK)
        trial.stage.hangs = True
        node.on_write(
            lambda w: w.kind == "cri" and hung_before.append(runtime.calls[UPDATE] - len(runtime.updates))
        )

        change(trial, plug_memory)
        node.wait_for(lambda: len(hung_before) >= 5)
        assert hung_before == [1] * 5

        trial.steps += 1
        with trial.changing():
            hung = runtime.calls[UPDATE] - len(runtime.updates)
            plug_memory(trial, 1)
        node.wait_for(lambda: len(hung_before) >= 10)
        assert hung_before[5] == hung_before[9] <= hung + 1
        node.wait_for(lambda: STUCK in node.api.condition("HotPlugPending")["message"])
        trial.conclude()


def test_a_silent_watch_is_given_up_and_what_it_missed_is_seen():
    with Trial(settings=quick_settings(watch_timeout=1.0, api_timeout=0.5)) as trial:
        node, trial.stage.hangs = trial.node, True
        trial.start_daemon()
        node.wait_for(lambda: node.api.nodes.watches and STATE in node.api.annotations)
        with trial.changing():
            node.inject("watch-silent")
            node.inject("state-deleted")

        node.wait_for(lambda: STATE in node.api.annotations, 60)


def test_retries_of_a_pass_back_off_to_a_cap_with_jitter():
    with Trial(settings=quick_settings(retry_min=1.0, retry_max=8.0)) as trial:
        trial.node.api.fail(500)

        def delays(wiring):
            loops = build_loops(wiring)
            return [loops.guarded("machine", wiring.cluster().fetch_node) for _ in range(12)]

        first, second = (trial.command(delays).join().result for _ in range(2))

    for delay, longest in zip(first, [1, 2, 4, *[8] * 9], strict=True):
        assert longest / 2 <= delay <= longest
    assert len({*first, *second}) == 24


def test_retries_of_failed_containers_are_spread_out():
    with Trial(describe(pods=PODS), quick_settings(retry_min=1000.0, retry_max=1000.0)) as trial:
        trial.node.runtime.fail()
        change(trial, plug_memory)

        failures = trial.command(lambda wiring: wiring.reconcilers()[1].run()).join().result.outcome.failures

    times = [failure.retry_at for failure in failures]
    assert len(times) == 6
    assert max(times) - min(times) > 10  # of a range of 500 s


def test_no_request_is_sent_while_the_server_has_asked_for_quiet():
    with Trial() as trial:
        trial.node.api.fail(429, 1, retry_after=60)

        def insist(wiring):
            loops = build_loops(wiring)
            return [loops.guarded("machine", wiring.cluster().fetch_node) for _ in range(5)]

        assert min(trial.command(insist).join().result) > 30
        assert len(trial.node.api.requests) == 1


@pytest.mark.parametrize("fault", ["api-500", "update-fails", "kubepods-stuck"])
def test_a_lasting_fault_is_logged_and_announced_once(fault):
    with Trial(settings=quick_settings(retry_min=0.002, retry_max=0.002)) as trial:
        node, daemon = trial.node, trial.start_daemon()
        trial.settle()
        node.inject(fault)
        change(trial, plug_memory)

        def attempts():
            return len(node.api.requests) + node.runtime.calls[UPDATE] + len(node.systemd.calls)

        node.wait_for(lambda: attempts() > 100, 60)

        warnings = [str(line) for line in daemon.log if line["level"] != "info"]
        assert 1 <= len(warnings) == len(set(warnings)) <= 8
        assert len(node.api.events) <= 2
        trial.conclude()


def test_a_flapping_cpu_cannot_fill_the_cluster_with_events():
    with Trial() as trial:
        node = trial.node
        trial.start_daemon()
        trial.settle()
        for _ in range(20):
            for action, form, cpus in ((unplug_cpu, 3, 2000), (plug_cpu, 1, 3000)):
                change(trial, action, form)
                node.wait_for(lambda cpus=cpus: figures(node.api.node)["capacity", "cpu"] == cpus)
        trial.settle()

        posted = Counter(event["reason"] for event in node.api.events)
        assert posted.keys() >= {"NodeResized", "HotUnplugDetected", "HotUnplugCleared"}
        assert max(posted.values()) <= 12  # of 40 resizes and 20 losses


@pytest.mark.parametrize("loop", ["machine", "containers"])
def test_a_hung_loop_stops_the_watchdog_pings_until_it_moves_again(loop, monkeypatch):
    with Trial() as trial, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        node = trial.node
        systemd.bind(node.tree.locate("run/systemd/notify"))
        systemd.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", systemd.getsockname())
        monkeypatch.setenv("WATCHDOG_USEC", "200000")

        def pinged():
            messages = []
            try:
                while True:
                    messages.append(systemd.recv(100))
            except BlockingIOError:
                return b"WATCHDOG=1" in messages

        life = trial.start_daemon()
        trial.settle()
        node.wait_for(pinged)
        (node.systemd if loop == "machine" else node.runtime).hang()
        change(trial, plug_memory)
        verdicts, healthy = [], life.daemon.healthy
        node.wait_for(lambda: node.systemd.calls and node.runtime.calls[UPDATE] and not healthy())
        life.daemon.healthy = lambda: verdicts.append(healthy()) or verdicts[-1]
        node.wait_for(lambda: verdicts)
        pinged()

        node.wait_for(lambda: len(verdicts) > 4)
        assert not pinged()
        assert any("stuck" in line["event"] for line in life.log)

        trial.heal()
        node.wait_for(pinged)
