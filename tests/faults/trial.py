"""One simulated node, the product on it and a referee over both."""

import fcntl
import json
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

from msgspec import structs

from hotplug.cluster.client import Cluster
from hotplug.model.settings import Duration, Settings
from hotplug.ops.requests import RequestClient
from hotplug.sim import Container, Description, KubeletSettings, Pod, SimNode
from tests.faults import outcome
from tests.faults.fence_referee import Violation
from tests.faults.lives import DaemonLife, DaemonProcess, Life, Stage, logs_kept
from tests.faults.referee import PREFIX, Referee, condition, figures
from tests.faults.seams import Seams
from tests.faults.story import LONG, MIB, UNBOUNDED, Story

QUICK = {
    "debounce": 0.002,
    "check_interval": 0.03,
    "sweep_interval": 0.04,
    "retry_min": 0.015,
    "retry_max": 0.06,
    "api_timeout": 0.1,
    "cri_timeout": 0.1,
    "balloon_settle": 0.02,
    "pending_after": 0.45,
    "fence_timeout": 20.0,
}
CAP = "etc/hotplug/cap.yaml"
WITNESS = "kube-system/hotplug"
"""A pod of this name is the daemon's witness."""
_SIDECAR = Container("proxy", requests={"memory": "16Mi"}, kind="sidecar")
PODS = (
    Pod("web", requests={"memory": "192Mi", "cpu": "200m"}),
    Pod("mesh", containers=(_SIDECAR, Container("main", {"memory": "64Mi"}, {"memory": "256Mi"}))),
)
_LONGEST_PAUSE = 0.15  # just over a request's timeout
_UNPLUG_TOLERANCE = 100 * MIB


def quick_settings(**changes):
    values = {"metrics_address": ""} | QUICK | changes
    return Settings(**{k: Duration(v) if isinstance(v, float) else v for k, v in values.items()})


def describe(*, kubelet=None, **changes):
    settings = KubeletSettings(status_period=0, **kubelet or {})
    return Description(**{"cpus": 3, "max_cpus": 8, "pods": PODS, "kubelet": settings} | changes)


def run_once(wiring):
    return wiring.one_shot.run_once()


def answer_to(request, requests):
    answer = requests.send(request)
    answer.raise_failure()
    return answer.response


def _preview(wiring):
    return wiring.one_shot.preview()[1]


def _is_copy(checkpoint, state):
    try:
        return json.loads(checkpoint)["value"]["state"] == json.loads(state)
    except (KeyError, TypeError, ValueError):
        return False


class Trial:
    def __init__(self, description=None, settings=None, *, admin=False, patience=30, seams=None):
        """With `admin` the product has credentials that may set a taint themselves."""
        self._admin, self._seams = admin, seams or Seams()
        self.node = SimNode(description or describe())
        self.settings = settings or quick_settings()
        self.patience = patience
        self.make_daemon = DaemonLife
        self.daemons, self._stopping = [], []
        self.steps = self.wanted_daemons = 0
        self.held = self.neighbour = None
        self.done = Counter()
        self.forgetful = False
        """Both copies of the state may have been destroyed at once."""
        self.accepted = None
        """The least that the product must be counting as normal: CPUs and bytes."""

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(logs_kept())
            node = stack.enter_context(self.node)
            if WITNESS in node.pods:
                self.settings = structs.replace(self.settings, witness=node.pods.witness_volume(WITNESS))
                node.kubelet.prompt_delay = 0.25  # or the marker would nearly always come first
            node.kubelet.prompt = True
            if self._admin:
                self.settings = structs.replace(self.settings, kubeconfig=str(node.admin_kubeconfig))
            self.story = Story(node)
            self.story.settle()
            self.referee = Referee(node, self.story, self.settings)
            self.stage = Stage(node, self.referee, self.settings, self._seams)
            self.trace = self.referee.trace
            self.hide_orphan()
            stack.callback(self._end_lives)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure):
        self._stack.__exit__(*failure)

    def hide_orphan(self):
        """A container whose pod the API server does not have."""
        publish = self.node.kubelet.publish
        self.node.kubelet.publish = lambda pod: pod.key == "default/orphan" or publish(pod)
        self.node.api.pods.delete("default/orphan")

    def _end_lives(self):
        for life in self.stage.lives:
            life.kill()
        if self.stage.last_trap:
            self.stage.last_trap.released.set()
        self.node.systemd.heal()
        self.node.runtime.heal()
        self.node.api.heal()
        self.node.api.stop()
        for life in self.stage.lives:
            life.join()
            for thread in list(getattr(life, "threads", ())):
                if thread.is_alive() and thread.name in ("machine", "containers"):
                    thread.join(30)

    @contextmanager
    def changing(self):
        """The world changes at one instant, as far as any write can tell."""
        with self.node.lock:
            self.node.machine.sync()
            yield self.node
            self.story.note()
            self.referee.kubepods = self.node.cgroups.read()

    def start_daemon(self):
        self.daemons.append(self.make_daemon(self.stage))
        return self.daemons[-1]

    def ensure_daemon(self):
        if self.make_daemon and not self.daemons:
            self.start_daemon()

    def kill(self, life):
        with self.node.lock:
            life.kill()
        if life in self.daemons:
            self.daemons.remove(life)

    def terminate(self, life):
        self.story.happened.add("sigterm")
        self.daemons.remove(life)
        self._stopping.append(life)
        life.terminate()

    def await_stops(self):
        """As systemd does before it starts the next. One that waits out a long fence is left to it."""
        deadline = time.monotonic() + 2 * _LONGEST_PAUSE
        self.node.wait_for(
            lambda: not any(life.running for life in self._stopping) or time.monotonic() > deadline
        )

    def command(self, work, *, killed_at=0):
        return Life(self.stage, work, name="command", killed_at=killed_at)

    def ask(self, work, *, remote=False):
        """A command that sends a request. `work` gets the RequestClient and the Cluster."""

        def on_the_node(wiring):
            cluster = wiring.any_cluster()
            return work(wiring.requests(cluster), cluster)

        def on_a_laptop(wiring):
            with closing(Cluster(wiring.admin_api(), self.node.api.node_name)) as cluster:
                return work(RequestClient(cluster, None, wiring.settings, wiring.clock), cluster)

        self.done[f"requests from {'a laptop' if remote else 'the node'}"] += 1
        if not remote:
            return Life(self.stage, on_the_node, name="request")
        settings = structs.replace(self.settings, kubeconfig=str(self.node.admin_kubeconfig))
        return Life(self.stage, on_a_laptop, name="request", settings=settings, remote=True)

    def send(self, request, *, remote=False):
        return self.ask(lambda requests, _: answer_to(request, requests), remote=remote)

    def once(self, *, killed_at=0):
        """`hotplug run --once`, perhaps killed just before its so-manyth write."""
        return self.command(run_once, killed_at=killed_at).join()

    @contextmanager
    def held_at(self, kind, count):
        """Hold the product just before its `count`th read or write from now. Gives that life, or None."""
        trap = self.stage.set_trap(kind, count)
        try:
            self.pause(trap.sprung.wait)
            with self.stage.lock:
                self.stage.trap = None
            yield trap.life
        finally:
            trap.released.set()

    def pause(self, interrupted=time.sleep):
        """Let the product run until it has nothing to do, or has only retries."""
        began, quiet = time.monotonic(), 5 * self.settings.debounce
        while not interrupted(quiet / 2):
            waited = time.monotonic() - began
            if min(waited, self.stage.idle_for()) > quiet or waited > _LONGEST_PAUSE:
                return

    def start_kubelet(self, *, report=True):
        if not self.node.kubelet.process:
            self.forget_checkpoints()
            self.story.happened.add("kubelet")
            self.node.kubelet.start(report=report)

    def forget_checkpoints(self):
        """As an operator does before starting a static manager on a resized machine."""
        for name in ("cpu", "memory"):
            self.node.tree.remove(f"var/lib/kubelet/{name}_manager_state")

    def doubt_shrink(self):
        """From now on a shrink may or may not be in force, until its deadline has passed."""
        self.story.shrink = UNBOUNDED
        self.story.shrinking = bool(self.story.shrinking)
        if self.forgetful:
            self.story.stay_offline |= self.story.offlined

    def outlast_shrink(self):
        self.doubt_shrink()
        self.let_pass(2 * LONG)

    def outlast_fence(self):
        """Give a short fence the time to run out."""
        deadline = time.monotonic() + min(2 * self.settings.fence_timeout, 2 * _LONGEST_PAUSE)
        self.node.wait_for(lambda: not self.node.observed().fence or time.monotonic() > deadline)

    def await_size(self):
        """Give the Node the time to follow the machine, which a fault or a cap may keep it from."""
        node, deadline = self.node, time.monotonic() + 5 * _LONGEST_PAUSE

        def followed():
            with node.lock:
                shown = figures(node.api.node) if node.api.registered else {}
                size = len(node.machine.cpus.online) * 1000, node.machine.memory.total
            return (shown.get(("capacity", "cpu")), shown.get(("capacity", "memory"))) == size

        node.wait_for(lambda: followed() or time.monotonic() > deadline)

    def let_pass(self, seconds):
        """The daemon's timers run on the real clock, so stand in for them."""
        self.node.clock.advance(seconds)
        for life in self.daemons:
            life.wake()

    def write_cap(self, bounds):
        self.story.cap, self.story.cap_is_bad = bounds, False
        self.story.ceilings.append(bounds)
        amounts = {"cpus": bounds["cpu"] // 1000, "memory": bounds["memory"]}
        if text := "\n".join(f"{name}: {count}" for name, count in amounts.items() if count < 1 << 40):
            self.node.tree.write(CAP, text)
        else:
            self.node.tree.remove(CAP)

    def heal(self):
        with self.changing() as node:
            self.stage.hangs = False
            self.stage.unreadable.clear()
            node.api.heal()
            node.tree.reveal()
            self.start_kubelet()
            node.heal()
            node.api.annotate(f"{PREFIX}paused", None)
            if self.story.cap_is_bad:
                self.write_cap(self.story.cap)
            for pod in node.pods:
                if pod.memory_use:
                    node.pods.set_memory_use(pod.key, 0)

    def _has_met_no_kubelet(self):
        """Since a reboot. Only a kubelet tells a daemon its Node and its credentials."""
        said = any("no kubelet is running under" in str(line) for life in self.daemons for line in life.log)
        return said and "reboot" in self.story.happened and not self.node.kubelet.process

    def require_truth(self):
        """While the faults last, the Node must converge, or else cease to say `UpToDate`."""
        story, node, deadline = self.story, self.node, time.monotonic() + self.patience
        if not self.daemons or "api" in story.happened or story.shrinking or not node.api.registered:
            return
        while node.api.node["status"]["nodeInfo"]["bootID"] == node.machine.boot_id:
            self.raise_violation()
            if self._has_met_no_kubelet():
                return
            with node.lock:
                if condition(node.api.node, "HotPlugPending").get("reason") != "UpToDate":
                    break
                if not (left := outcome.figure_differences(node, story)):
                    break
            if time.monotonic() > deadline:
                raise Violation(f"said UpToDate with work undone: {left}")
            self.pause()
        self.done["conditions checked under faults"] += 1

    def settle(self):
        """End every fault. The node must converge, and stay so when the kubelet next reports."""
        self.require_truth()
        self.heal()
        self.await_commands()
        if self.story.shrinking and self.story.shrink == UNBOUNDED:
            with self.changing():
                self.outlast_shrink()
        # The fences that the faults prolonged are paid for first, which is no failure to converge.
        deadline = max(time.monotonic(), self.referee.fence.next_fence_at()) + self.patience
        report_at = time.monotonic() + 0.25
        while True:
            self.raise_violation()
            if not self.daemons:
                self.once()
            with self.changing() as node:
                if "heartbeat" in self.story.happened and time.monotonic() > report_at:
                    self.story.happened.remove("heartbeat")
                    node.clock.advance(300)  # until the kubelet's next unprompted report
                if self.story.readmitting and '"cap_lifted"' in str(node.api.annotations):
                    self.let_pass(60)
                shown, current = figures(node.api.node), not node.kubelet.watch.behind
                if current:
                    node.kubelet.step()
                left = self.differences() if figures(node.api.node) == shown else ["the Node flaps"]
                left += ["the Node keeps being written"] * (not current)
                if not left and not self._in_a_pass() and self._caught_up():
                    self._settled()
                    return
                if not left and "memo" in self.story.happened and time.monotonic() > report_at:
                    self.let_pass(0)  # an idle daemon mends a garbled record only in its periodic pass
            if time.monotonic() > deadline:
                cause = (
                    "a pass is always under way" if self._caught_up() else "the state annotation is behind"
                )
                raise Violation(f"did not converge: {left or cause}")
            self.pause()

    def await_commands(self):
        for life in self.stage.lives:
            if life not in self.daemons and life.running:
                life.join()

    def differences(self):
        lines = outcome.differences(self.node, self.story, self.settings)
        cpus, memory = self._extent()
        lost = self.accepted and (self.accepted[0] > cpus or self.accepted[1] - memory > _UNPLUG_TOLERANCE)
        raised = condition(self.node.api.node, "HotUnplugDetected").get("status")
        if raised not in (["True"] if lost else ["True", "False"] if self.story.surprised else ["False"]):
            lines.append(f"HotUnplugDetected: {raised}")
        if self._request_is_open():
            lines.append("a request has had no answer")
        cordoned = bool(self.node.api.node["spec"].get("unschedulable"))
        for_a_loss = self.settings.on_unplug == "cordon" and (raised == "True" or self.forgetful)
        if cordoned and not (for_a_loss or self.story.cordoned):
            lines.append("the node was left closed")
        return lines

    def _request_is_open(self):
        """Even that of a command that was killed must be answered."""
        annotations = self.node.api.annotations
        request = json.loads(annotations.get(f"{PREFIX}request", "{}"))
        if request.get("boot") != self.node.machine.boot_id:
            return False
        try:
            response = json.loads(annotations[f"{PREFIX}state"])["response"]
        except (KeyError, ValueError):
            return True
        return (response["id"], response["phase"]) != (request["id"], "done")

    def _in_a_pass(self):
        if self.make_daemon is not DaemonProcess:
            return bool(self.stage.passes)
        try:
            for path in (self.node.sysroot / "run/hotplug").glob("*.lock"):
                if path.stem == "daemon":  # held for as long as one runs
                    continue
                with path.open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    def _caught_up(self):
        """Nothing else shows that the product has seen a change which moves no figure."""
        text, story = self.node.api.annotations.get(f"{PREFIX}state", ""), self.story
        moment = story.note()
        marks = [f'"actual":{{"cpus":"{moment.machine.cpus}","memory":{moment.plugged}}}']
        marks += [str(self.node.kubelet.process.pid), self.node.machine.boot_id]
        if '"cap_lifted"' in text or (story.shrink == UNBOUNDED and '"shrink"' in text):
            return False
        try:
            checkpoint = self.node.tree.read("run/hotplug/node.json")
        except FileNotFoundError:
            return False
        return all(mark in text for mark in marks) and (self.forgetful or _is_copy(checkpoint, text))

    def _extent(self):
        machine = self.node.machine
        return len(machine.cpus.online), machine.memory.total + machine.memory.balloon

    def _settled(self):
        story, (cpus, memory) = self.story, self._extent()
        if story.shrink == UNBOUNDED:
            story.shrinking, story.may_offline, story.may_evict = None, False, False
            known = self.accepted or (cpus, memory)
            self.accepted = max(known[0], cpus), max(known[1], memory)
        story.surprised = condition(self.node.api.node, "HotUnplugDetected")["status"] == "True"
        story.settle()
        self.trace.append("      settled")

    def raise_violation(self):
        if self.node.world.errors:
            raise self.node.world.errors[0]

    def conclude(self):
        """Settle; then a new process must find nothing to do."""
        self.settle()
        deadline = time.monotonic() + self.patience
        while (plan := self.command(_preview).join()).error or plan.result.errors or plan.result.changes:
            if not self.daemons or time.monotonic() > deadline:
                raise Violation(f"a converged node still plans {plan.error or plan.result.changes}")
        outcome.check_noise(self.stage.lives, self.node.api.events, steps=self.steps)
        self.raise_violation()
