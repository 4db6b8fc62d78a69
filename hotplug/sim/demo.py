"""The story that `hotplug demo` tells. Every figure in it is read back from the simulated node."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Literal

from hotplug.model.errors import HotplugError
from hotplug.model.quantity import parse_whole
from hotplug.model.resize import RESIZE
from hotplug.model.text import counted, human_bytes, some
from hotplug.sim import commands, control
from hotplug.sim.description import Description, KubeletSettings, Pod
from hotplug.sim.node import SimNode
from hotplug.sim.oracle import fence_kind
from hotplug.sim.pods import schedulable

NODE = Description(
    name="demo",
    kubelet=KubeletSettings(status_period=1),
    pods=(
        Pod("web", {"cpu": "500m", "memory": "512Mi"}, {"memory": "1Gi"}),
        Pod("big", {"cpu": "2200m", "memory": "2Gi"}),
    ),
)
_BATCH = Pod("batch", {"cpu": "1500m", "memory": "3Gi"})
_HUNGRY = Pod("hungry")
_POOL = {"nodeSelector": {}, "cpus": {"max": 8}, "memory": {"max": "16Gi"}}
_UNPLUG = "HotUnplugDetected"
_KUBELET_TRIES = 3


@dataclass(frozen=True, slots=True)
class Line:
    kind: Literal["step", "fact", "good", "bad", "quote", "verdict"]
    text: str
    label: str = ""


class Demo:
    """Raises HotplugError if a step does not end as it should within `patience` seconds."""

    def __init__(self, node: SimNode, *, patience: float = 60) -> None:
        self._node, self._patience = node, patience
        self._child: commands.Command | None = None
        node.tree.write("etc/hotplug/config.yaml", 'metrics_address: ""')  # The port may be a real daemon's.

    def play(self) -> Generator[Line, None, None]:
        yield from self._pending()
        yield from self._hot_add()
        yield from self._plan()
        self._node.runtime.fail(container="default/web/main")
        with self._running("run"):
            yield from self._resize()
            yield from self._retry()
            yield from self._unplug()
            yield from self._recover()
            yield from self._command("--cpus", "+1", "--memory", "+1Gi")
            yield from self._command("--cpus", "3", "--memory", "4Gi")
            with self._autoscaler():
                yield from self._grow_for_pod()
                yield from self._rescue()
            yield from self._verdict()

    def _pending(self) -> Iterator[Line]:
        yield Line("step", "A pod is too big for the node")
        yield from self._sizes()
        yield Line("bad", f"{self._node.pods.get('big').phase}: it requests cpu 2200m, memory 2Gi", "pod big")

    def _hot_add(self) -> Iterator[Line]:
        yield Line("step", "The hypervisor adds a CPU and 2 GiB, which the kubelet does not notice")
        self._node.machine.plug_cpus(1)
        self._node.machine.plug_memory("2Gi")
        self._node.kubelet.step()
        yield from self._sizes()

    def _plan(self) -> Iterator[Line]:
        yield Line("step", "hotplug plan")
        with self._running("plan") as plan:
            self._wait("the plan", lambda: plan.process.poll() == 0)
            yield from (Line("quote", line) for line in plan.output.splitlines())

    def _resize(self) -> Iterator[Line]:
        yield Line("step", "hotplug run")
        big = self._node.pods.get("big")
        self._wait("the pending pod to run", lambda: big.phase == "Running")
        # Not a count of one: on a busy machine the retry could succeed before the failure is reported.
        self._wait("the failure's event", lambda: self._event("FailedNodeResize"))
        self._node.runtime.heal()
        yield self._allocatable()
        yield self._fence()
        yield Line("good", big.phase, "pod big")
        held = self._node.observed().node
        for _ in range(_KUBELET_TRIES):
            self._node.kubelet.step()
            if self._node.observed().node != held:
                raise HotplugError("the demo failed: the kubelet put its old figures back on the Node.")
        yield Line(
            "good", f"sent its old size {_KUBELET_TRIES} more times; the Node kept the new one", "kubelet"
        )

    def _retry(self) -> Iterator[Line]:
        yield Line("step", "The runtime fails one container's update, and hotplug tries again")
        yield Line("bad", f"FailedNodeResize: {self._event('FailedNodeResize')}", "event")
        self._converge()
        for name in ("web", "big"):
            container = self._node.pods.container(name)
            before, swap = container.created, container.read("memory.swap.max") or 0
            yield Line(
                "good",
                f"OOM score {before.oom_score_adj} → {container.score()}, "
                f"swap limit {human_bytes(before.swap_max)} → {human_bytes(swap)}",
                f"pod {name}",
            )

    def _unplug(self) -> Iterator[Line]:
        yield Line("step", "A CPU is taken away with no warning")
        yield from self._change(self._node.machine.unplug_cpus, "True")

    def _recover(self) -> Iterator[Line]:
        yield Line("step", "The CPU comes back")
        yield from self._change(self._node.machine.plug_cpus, "False")

    def _change(self, change: Callable[[int], object], status: str) -> Iterator[Line]:
        change(1)
        self._wait(f"{_UNPLUG}={status}", lambda: self._condition().get("status") == status)
        self._converge()
        yield self._allocatable()
        if status == "True":
            yield Line("bad", f"{_UNPLUG}=True: {self._condition().get('message')}", "condition")
        else:
            yield Line("good", f"{_UNPLUG}=False", "condition")

    def _command(self, *sizes: str) -> Iterator[Line]:
        node = self._node
        yield Line("step", f"hotplug resize {NODE.name} {' '.join(sizes)}")
        with contextlib.ExitStack() as stack:
            stack.callback(control.serve(node, lambda: None).stop)
            resize = stack.enter_context(commands.running(node, "resize", NODE.name, *sizes, *node.access))
            self._wait("the resize", lambda: resize.process.poll() is not None)
            resize.check()
            yield from (Line("quote", line) for line in resize.output.splitlines())
        self._converge()

    @contextlib.contextmanager
    def _autoscaler(self) -> Iterator[None]:
        node = self._node
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_child", self._child)
            stack.callback(control.serve(node, lambda: None).stop)
            self._child = stack.enter_context(commands.running(node, "autoscale", *node.access))
            yield

    def _grow_for_pod(self) -> Iterator[Line]:
        node = self._node
        yield Line("step", "hotplug autoscale, and another pod that is too big")
        node.api.apply_pool("workers", _POOL)
        yield Line("fact", "workers: up to 8 CPUs and 16Gi for each node", "pool")
        batch = node.pods.add(_BATCH)
        yield Line("bad", f"{batch.phase}: it requests cpu 1500m, memory 3Gi", "pod batch")
        self._wait("the autoscaler's event", lambda: self._event("NodeGrowing"))
        yield Line("fact", f"NodeGrowing: {self._event('NodeGrowing')}", "event")
        self._wait("the node to grow", lambda: batch.phase == "Running")
        self._converge()
        yield self._allocatable()
        yield Line("good", batch.phase, "pod batch")

    def _rescue(self) -> Iterator[Line]:
        node = self._node
        yield Line("step", "A pod with no requests fills the node's memory")
        offered = parse_whole(node.observed().node.allocatable["memory"])
        hungry, wanted = node.pods.add(_HUNGRY), offered * 21 // 20
        node.pods.set_memory_use("hungry", offered * 19 // 20)
        text = f"uses {human_bytes(hungry.memory_use)}, and would be evicted at {human_bytes(offered)}"
        yield Line("bad", text, "pod hungry")
        self._wait("the autoscaler's event", lambda: self._event("GrowingForMemoryUse"))
        yield Line("fact", f"GrowingForMemoryUse: {self._event('GrowingForMemoryUse')}", "event")
        self._wait("more memory", lambda: parse_whole(node.observed().node.allocatable["memory"]) > wanted)
        node.pods.set_memory_use("hungry", wanted)
        node.kubelet.step()  # in which it evicts, if it is going to
        self._wait("the resize to end", lambda: '"holder"' not in node.api.annotations[RESIZE])
        self._converge()
        yield self._allocatable()
        yield Line("good", f"{hungry.phase}, and uses {human_bytes(hungry.memory_use)}", "pod hungry")

    def _verdict(self) -> Iterator[Line]:
        node = self._node
        self._wait("HotPlugPending=False", lambda: self._condition("HotPlugPending").get("status") == "False")
        wrong = node.differences()
        wrong += [f"pod {pod.key} is {pod.phase}" for pod in node.pods if pod.phase != "Running"]
        wrong += [f"pod {pod.key} restarted" for pod in node.pods if pod.restarts.total()]
        if not schedulable(node.api.node):
            wrong.append("the Node is still closed")
        if node.kubelet.starts > 1:
            wrong.append("the kubelet restarted")
        if wrong:
            raise HotplugError(f"the demo failed: {some(wrong)}.")
        yield Line(
            "verdict", "Every figure is what a freshly started kubelet would give, and nothing restarted."
        )

    def _sizes(self) -> Iterator[Line]:
        machine = self._node.machine
        size = f"{counted(len(machine.cpus.online), 'CPU')}, {human_bytes(machine.memory.total)}"
        yield Line("fact", size, "machine")
        yield self._allocatable()

    def _allocatable(self) -> Line:
        sizes = self._node.observed().node.allocatable
        return Line(
            "fact", f"cpu {sizes['cpu']}, memory {human_bytes(parse_whole(sizes['memory']))}", "allocatable"
        )

    def _fence(self) -> Line:
        history = self._node.api.history
        closed = next((each for each in history if fence_kind(each.node)), None)
        if closed is None:
            raise HotplugError("the demo failed: the Node was raised with no fence.")
        opened = next(each for each in history if each.time > closed.time and not fence_kind(each.node))
        seconds = opened.time - closed.time
        text = f"kept the scheduler away for {seconds:.1f} s, until the kubelet saw the new size"
        return Line("good", text, "fence")

    def _condition(self, kind: str = _UNPLUG) -> dict[str, str]:
        return self._node.api.condition(kind) or {}

    def _event(self, reason: str) -> str:
        return next((event["message"] for event in self._node.api.events if event["reason"] == reason), "")

    @contextlib.contextmanager
    def _running(self, name: str) -> Iterator[commands.Command]:
        with commands.running(self._node, name) as self._child:
            yield self._child

    def _converge(self) -> None:
        self._wait("the figures of a fresh kubelet", lambda: not self._node.differences())

    def _wait(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._patience
        while not condition():
            if self._child:
                self._child.check()
            if time.monotonic() > deadline:
                wrong = some(self._node.differences(), 3) or "no figure is wrong"
                raise HotplugError(f"the demo failed: it waited {self._patience:g} s for {what} ({wrong}).")
            time.sleep(0.01)
