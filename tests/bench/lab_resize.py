"""On the real node: from the last `online` event to the new capacity, by hotplug, a script and a restart."""

import contextlib
import math
import sys
import time
from collections import defaultdict

from tests.bench.lab_clock import TimedRecorder, start_agent
from tests.bench.product import mebibytes
from tests.bench.results import Row, Series, number
from tests.e2e import expected, pods
from tests.e2e.api import PODS, condition
from tests.e2e.lab import to_bytes
from tests.e2e.machine import MIB, RUN

ROUNDS, REPEATS = 4, 2
DEBOUNCE_MS = 50
STEP_MIB, BLOCK_MIB = 256, 128
KINDS = {"cpu": "a CPU", "memory": f"{STEP_MIB} MiB"}
REQUESTS = {"web": 512 * MIB, "worker": 256 * MIB}
WEB = pods.pod(
    "web",
    containers=[
        pods.container(
            requests={"memory": str(REQUESTS["web"])},
            script="busybox httpd -f -p 8080",
            readinessProbe={"tcpSocket": {"host": "127.0.0.1", "port": 8080}, "timeoutSeconds": 5},
        )
    ],
)
WORKER = pods.pod("worker", {"memory": str(REQUESTS["worker"])})


def figures(kind, amount):
    """The kubepods files and the Node's figures for so many CPUs or bytes."""
    if kind == "cpu":
        millicores = amount * 1000 - 200
        files = {"cpu.weight": 1 + (millicores * 1024 // 1000 - 2) * 9999 // 262142}
        return files | {"cpuset.cpus": f"0-{amount - 1}"}, (str(amount), f"{millicores}m")
    allocatable = amount - expected.RESERVED - int(amount * expected.FIVE_PERCENT)
    return {"memory.max": amount - expected.RESERVED}, (f"{amount // 1024}Ki", str(allocatable))


def script_for(node, kind, amount, *, hold):
    """The writes that take `node`, which has no hold, to `amount`; or without `hold`, back to it."""
    files, pair = figures(kind, amount)
    status, sections = node["status"], ("capacity", "allocatable")
    annotations = {
        "boot-id": status["nodeInfo"]["bootID"],
        "stale": ",".join(f"{part}/{name}={status[part][name]}" for part in sections for name in KINDS),
        "target": ",".join(f"{part}/{kind}={text}" for part, text in zip(sections, pair, strict=True)),
    }
    metadata = {"annotations": {f"hotplug.internal/{k}": v if hold else None for k, v in annotations.items()}}
    written = {part: {kind: text} for part, text in zip(sections, pair, strict=True)}
    return {"files": files, "patch": {"metadata": metadata, "status": written}}


class Trials:
    """Every trial grows a Node that has 2 CPUs and no hold."""

    def __init__(self, lab, agent, nodes, pod_watch, spare_cpu):
        self._lab, self._agent, self._nodes, self._pods, self._cpu = lab, agent, nodes, pod_watch, spare_cpu
        self._plugged = 0
        self.seconds, self.unready, self.stale = defaultdict(list), defaultdict(list), defaultdict(list)

    def by_hotplug(self, kind):
        began = self._grow("hotplug", kind)
        if kind == "memory":
            with contextlib.suppress(AssertionError):  # what is still stale then is counted
                self._lab.wait_for("the containers", lambda: not self._count_stale(), timeout=10)
            self._note_harm("hotplug", began)
        self._shrink(kind)
        self._lab.wait_condition("HotUnplugDetected", "True")
        self._accept()
        self._lab.wait_condition("HotUnplugDetected", "False")

    def by_script(self, kind):
        node = self._lab.node()
        with self._daemon_suspended():
            before, after = self._step(kind)
            self._grow("script", kind, script=script_for(node, kind, after, hold=True))
            self._agent.order("write", **script_for(node, kind, before, hold=False))
            self._shrink(kind)

    def by_restart(self):
        with self._daemon_suspended():
            began = self._grow("restart", "memory", restart=True)
            with contextlib.suppress(AssertionError):  # it reports on its pods well after the Node
                self._lab.wait_for("a pod to turn NotReady", lambda: self._unready_since(began), timeout=15)
            self._lab.wait_ready(*REQUESTS)
            self._note_harm("restart", began)
        self._lab.wait_for("the containers", lambda: not self._count_stale())

    def _step(self, kind):
        before = to_bytes(self._lab.capacity(kind))
        return before, before + (1 if kind == "cpu" else STEP_MIB * MIB)

    def _grow(self, who, kind, **reaction):
        lab, agent = self._lab, self._agent
        assert "target" not in lab.annotations(), lab.annotations()
        wanted, asked = self._step(kind)[1], time.monotonic()
        if kind == "cpu":
            agent.order("await_online", events=1, cpu=self._cpu, **reaction)
        else:
            agent.order("await_online", events=STEP_MIB // BLOCK_MIB, **reaction)
            self._plugged += STEP_MIB
            lab.nodelab("virtio-mem", self._plugged)
        event = agent.read()

        def shown():
            return self._nodes.first(
                lambda node: to_bytes(node["status"]["capacity"][kind]) == wanted, after=asked
            )

        arrived = lab.wait_for("the new capacity", shown)
        self.seconds[who, kind].append(arrived - event - agent.clock_offset())
        assert lab.allocatable(kind) == figures(kind, wanted)[1][1], f"{who} got allocatable wrong"
        return asked

    def _shrink(self, kind):
        if kind == "cpu":
            self._lab.set_cpu(self._cpu, online=False)
        else:
            self._plugged -= STEP_MIB
            self._lab.virtio_mem(self._plugged)
        self._lab.wait_size(2)

    def _accept(self):
        """From the host, as the guest takes seconds to start a command."""
        node = ["--node-name", "lab", "--kubeconfig", RUN / "admin.conf"]
        self._lab.nodelab("inside", sys.executable, "-m", "hotplug", "accept", *node)

    @contextlib.contextmanager
    def _daemon_suspended(self):
        self._agent.order("settle")
        self._lab.sh("systemctl kill --signal STOP hotplug")
        try:
            yield
        finally:
            self._lab.sh("systemctl kill --signal CONT hotplug")
        time.sleep(1.2)  # it catches up on the events it missed, and looks at the containers a second later

    def _count_stale(self):
        kernel = self._lab.show()
        return sum(
            (set(found["oom"]), int(found["swap"]))
            != expected.burstable(request, kernel["memory"], kernel["swap"])
            for name, request in REQUESTS.items()
            for found in [kernel["containers"][f"{name}/main"]]
        )

    def _note_harm(self, who, began):
        self.stale[who].append(self._count_stale())
        self.unready[who].append(self._unready_since(began))

    def _unready_since(self, began):
        down, since = 0, math.inf
        for when, pod in self._pods.versions:
            if when > began and pod["metadata"]["name"] == "web":
                down += max(0, when - since)
                since = math.inf if condition(pod, "Ready").get("status") == "True" else when
        return down + max(0, time.monotonic() - since)


def measure(lab, rounds=ROUNDS):
    lab.create(WEB, WORKER)
    spare_cpu = lab.add_cpu()
    lab.set_cpu(spare_cpu, online=False)
    lab.start_daemon()
    with (
        start_agent(lab) as agent,
        TimedRecorder(lab.api, "/api/v1/nodes") as nodes,
        TimedRecorder(lab.api, PODS) as pod_watch,
    ):
        trials = Trials(lab, agent, nodes, pod_watch, spare_cpu)
        for _ in range(rounds):
            for kind in [*KINDS] * REPEATS:
                trials.by_script(kind)
                trials.by_hotplug(kind)
            trials.by_restart()
    status = lab.sh("cat /proc/$(systemctl show -P MainPID hotplug)/status")
    return [
        *speed_rows(trials.seconds),
        Row(
            Series("A pod with a readiness probe is NotReady for", trials.unready["hotplug"], "s"),
            Series("kubelet restart", trials.unready["restart"], "s"),
        ),
        Row(
            Series(f"Containers left stale, of {len(REQUESTS)}", trials.stale["hotplug"], ""),
            Series("kubelet restart", trials.stale["restart"], ""),
        ),
        Row(Series("Peak resident memory on the real node", [mebibytes(status, "VmHWM")], "MiB")),
    ]


def speed_rows(seconds):
    restart, rows = Series.of_seconds("`systemctl restart kubelet`", seconds["restart", "memory"]), []
    for kind, what in KINDS.items():
        ours = Series.of_seconds(f"Last `online` event to the Node, {what}", seconds["hotplug", kind])
        script = Series.of_seconds("a script's bare writes", seconds["script", kind])
        sooner, allowed = restart.median / ours.median, 2 * script.median + DEBOUNCE_MS
        rows += [
            Row(ours, restart, "at least 15 times sooner", f"{sooner:.1f} times", sooner >= 15),
            Row(
                ours,
                script,
                f"at most twice that, plus {DEBOUNCE_MS} ms",
                f"{number(ours.median)} of {number(allowed)} ms",
                ours.median <= allowed,
            ),
        ]
    return rows
