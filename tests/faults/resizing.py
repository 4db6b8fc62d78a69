"""Schedules in which `resize` and the autoscaler act, under the same referee as the others and their own.

They leave out the faults after which no program could know of an unplug: the loss of the Node's annotations
or of the hold policy, and parts that leave by surprise.
"""

import json
import random
import threading
import time
from contextlib import closing

from msgspec import structs

from hotplug.cluster.clock import ClusterClock
from hotplug.host.clock import Clock
from hotplug.model.quantity import Amount
from hotplug.model.request import Request, Verb
from hotplug.model.resize import ResizePhase, Wanted
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.planning.resizing.options import Options
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.loop import Autoscaler, Timing
from hotplug.resize.fleet import Fleet
from hotplug.resize.hypervisors import Hypervisor
from tests.faults import actions
from tests.faults.lives import Life
from tests.faults.referee import PREFIX
from tests.faults.resize_referee import HOST_RESERVE, ResizeReferee
from tests.faults.schedule import Schedule, Step, play, replayable
from tests.faults.story import LONG, MIB, pick
from tests.faults.trial import Trial, describe, quick_settings

_DIMM = 256 * MIB
_OPTIONS = {
    "timeout": 4,
    "lease": 0.6,
    "poll": 0.02,
    "settle": 0.25,
    "margin": LONG / 10,
    "host_reserve": HOST_RESERVE,
}
_CHANGES = ((1, 0), (-1, 0), (0, 1), (0, -1), (-1, -1), (2, 3), (-1, 1), (1, -1), (-2, 0), (0, 9))
_PHASES = [each for each in ResizePhase if each is not ResizePhase.UNDOING]
_LONGEST_WAIT = 1.5


class Laptop(Clock):
    def __init__(self, node, skew):
        self._node, self._skew = node, skew

    def now(self):
        return self._node.clock.now() + self._skew


class ResizingTrial(Trial):
    def __enter__(self):
        super().__enter__()
        with self.changing() as node:
            for _ in range(2):
                node.machine.plug_memory(_DIMM, online=True)
            node.hypervisor.next_start = node.hypervisor.size
        self.hypervisor = ResizeReferee(self)
        self.resizes, self.last_command = [], None
        """Each is a life, and what tells it to stop."""
        return self

    def _end_lives(self):
        for life, stop in self.resizes:
            life.kill()
            stop()
        self.hypervisor.thaw()
        super()._end_lives()

    def begin(self, name, work, stop, *, skew):
        """`work` gets a client, the hypervisors and a clock."""
        ready, lives = threading.Event(), []

        def run(wiring):
            ready.wait()
            hypervisors = [Hypervisor(name="sim", connect=lambda: self.hypervisor.driver(lives[0]))]
            with closing(wiring.admin_api()) as api:
                return work(api, hypervisors, ClusterClock(self.node.clock.now, Laptop(self.node, skew)))

        settings = structs.replace(self.settings, kubeconfig=str(self.node.admin_kubeconfig))
        lives.append(Life(self.stage, run, name=name, settings=settings, remote=True))
        self.resizes.append((lives[0], stop))
        ready.set()

    def await_commands(self):
        """The autoscalers stop, the commands end, and then the hypervisor does what it still has to."""
        self.hypervisor.spoil, self.hypervisor.reads_to_fail = None, 0
        for life, stop in self.resizes:
            if life.name == "autoscaler":
                stop()
        deadline = time.monotonic() + self.patience
        while any(life.running for life, _ in self.resizes) and time.monotonic() < deadline:
            self.hypervisor.thaw()
            self.node.kubelet.step()
            self.pause()
        super().await_commands()
        self.hypervisor.thaw()
        self.pause()
        self.hypervisor.land()

    def _settled(self):
        super()._settled()
        grown = sum(each["reason"] == "GrowingForMemoryUse" for each in self.node.api.events)
        self.referee.applied["the autoscaler grew a node for its use"] = grown
        self.story.may_online.clear()
        self.story.may_evict = False


def resize(trial, n, *, again=False):
    cpus, dimms = pick(_CHANGES, n)
    wanted = Wanted(
        cpus=Amount(cpus, relative=True) if cpus else None,
        memory=Amount(dimms * _DIMM, relative=True) if dimms else None,
    )
    trial.last_command = wanted = trial.last_command if again and trial.last_command else wanted
    evict, cancel = n // 10 % 3 == 0, threading.Event()
    trial.story.may_online |= wanted.resources
    trial.story.may_evict |= evict
    trial.hypervisor.arrives_offline = n // 30 % 2 == 0

    def work(api, hypervisors, clock):
        with closing(Fleet(api, hypervisors, clock)) as fleet:
            result = fleet.resize("sim", wanted, Options(evict=evict, force=evict, **_OPTIONS), cancel=cancel)
        trial.trace.append(f"      resize {wanted}: {result.status} {result.error or ''}")
        trial.hypervisor.ended(result, wanted)

    trial.begin("resize", work, cancel.set, skew=pick((0, 0, 600, -120), n // 7))


def resize_again(trial, n):
    resize(trial, n, again=True)


def autoscale(trial, n):
    """One more replica."""
    if not trial.node.api.registered:
        return
    for name, value in {"min-cpus": "2", "max-cpus": "6", "min-memory": "2Gi", "max-memory": "6Gi"}.items():
        trial.node.api.annotate(PREFIX + name, value)
    trial.story.may_online |= {"cpu", "memory"}
    stopped, made = threading.Event(), []
    timing = Timing(
        batch=0.03, tick=0.1, retry_min=0.02, retry_max=0.1, shutdown=5, resize=Options(**_OPTIONS)
    )

    def work(api, hypervisors, clock):
        election = Election(api, namespace="kube-system", identity=str(id(made)), duration=1, clock=clock)
        policy = Policy(shrink_after=pick((0.2, 0.6), n), host_reserve=HOST_RESERVE)
        made.append(autoscaler := Autoscaler(api, hypervisors, election, policy, timing, clock))
        if stopped.is_set():
            autoscaler.stop()
        autoscaler.run()
        for direction in ("grow", "shrink"):
            labels = {"direction": direction, "result": "resized"}
            count = autoscaler.metrics.registry.get_sample_value("hotplug_autoscaler_resizes_total", labels)
            trial.referee.applied[f"the autoscaler made a node {direction}"] += int(count)

    def stop():
        stopped.set()
        for autoscaler in made:
            autoscaler.stop()

    trial.begin("autoscaler", work, stop, skew=pick((0, 600), n // 2))


def _running(trial, n):
    return pick((each for each in trial.resizes if each[0].running), n) or (None, None)


def kill_resize(trial, n):
    life, stop = _running(trial, n)
    if life:
        life.kill()
        stop()


def cancel_resize(trial, n):
    life, stop = _running(trial, n)
    if life:
        stop()


def anothers_abort(trial, n):
    trial.send(Request(verb=Verb.ABORT_SHRINK), remote=n % 2 == 0)


def spoil_change(trial, n):
    trial.hypervisor.spoil = pick(("late", "late", "frozen", "fails", "half"), n)


def spoil_machine_reads(trial, n):
    trial.hypervisor.reads_to_fail = pick((1, 1, 4), n)


def hypervisor_catches_up(trial, _n):
    trial.hypervisor.thaw()
    trial.hypervisor.land()


def shed(trial, n):
    """It is no lasting fault, so nothing may fail for it."""
    trial.story.happened.add("api")
    trial.node.api.fail(pick((500, 409, 429), n), 1, method=pick(("PATCH", "GET"), n // 3), retry_after=0)


def reboot(trial, n):
    trial.hypervisor.late = None
    actions.reboot(trial, n)


def await_phase(trial, n):
    """Let a resize get so far, if one does soon."""
    deadline, phase = time.monotonic() + _LONGEST_WAIT, pick(_PHASES, n)
    first = trial.node.api.registered and trial.node.api.annotations.get(f"{PREFIX}resize")

    def reached():
        text = trial.node.api.registered and trial.node.api.annotations.get(f"{PREFIX}resize")
        now = json.loads(text)["status"]["phase"] if text and text != first else None
        return now in (phase, "Succeeded", "Failed") or time.monotonic() > deadline

    trial.node.wait_for(reached)


_OWN = (kill_resize, kill_resize, cancel_resize, anothers_abort, anothers_abort, resize, shed, shed)
_OWN += (hypervisor_catches_up, spoil_machine_reads, reboot)
_COMMON = (
    *("sigkill", "sigterm", "add_pod", "add_waiting_pods", "delete_pod", "kubelet_restart", "kubelet_lags"),
    *("kubelet_reports", "plug_cpu", "pause", "heal", "neighbour", "cordon", "uncordon"),
)
_LASTING = [name for name in actions.TROUBLE if name.startswith(("api-", "watch-"))]
ACTIONS = actions.ACTIONS | {
    each.__name__: each for each in (*_OWN, resize_again, autoscale, spoil_change, await_phase)
}


def draw(seed):
    rng, of_use = random.Random(seed), random.Random(f"use {seed}")

    def step(action):
        return Step(action, rng.randrange(420), "now")

    def interruptions():
        for _ in range(rng.randint(1, 2)):
            pool = rng.choice(([each.__name__ for each in _OWN],) * 3 + (_COMMON, _COMMON, _LASTING))
            yield from (step("await_phase"), step(rng.choice(pool)))

    steps = [Step("settle")]
    for _ in range(rng.randint(2, 3)):
        if rng.random() < 0.5:
            steps.append(step("spoil_change"))
        if rng.random() < 0.35:
            steps += [step("add_waiting_pods")] * (rng.random() < 0.7)
            use = [Step("use_memory", of_use.randrange(420), "now") for _ in range(2)]
            steps += [
                step("autoscale"),
                use[0],
                *interruptions(),
                step("autoscale"),
                use[1],
                step("delete_pod"),
            ]
        else:
            steps += [step("resize"), *interruptions()]
            steps += [step("await_phase"), step("resize_again")] * (rng.random() < 0.6)
        steps += [*interruptions(), Step("settle" if rng.random() < 0.5 else "heal")]
    settings = quick_settings(memory_zone="online_movable", fence_timeout=rng.choice((0.1, 20.0)))
    return Schedule(describe(), settings, rng.random() < 0.5, tuple(steps))


def run(seed, *, patience=30, seams=None):
    schedule = draw(seed)
    trial = ResizingTrial(
        schedule.description, schedule.settings, admin=schedule.admin, patience=patience, seams=seams
    )
    with replayable(trial, f"--seed {seed} --resizing"), trial:
        trial.start_daemon()
        play(trial, schedule.steps, actions=ACTIONS)
        trial.ensure_daemon()
        trial.conclude()
    return trial
