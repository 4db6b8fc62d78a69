"""A simulated hypervisor that a schedule can spoil, and the rules that a resize may never break.

The rules are judged from the machine's side, at the instant at which a part comes or goes.
"""

import json
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest import mock

from hotplug.model.resize import ResizeReason
from hotplug.model.vm import (
    HypervisorError,
    MachineError,
    SizeChangedError,
    UnfinishedError,
    VmChange,
    VmSize,
)
from hotplug.sim.kubelet.workload import amounts
from tests.faults.fence_referee import require
from tests.faults.referee import PREFIX, figures
from tests.faults.story import MIB, UNBOUNDED, block_file, cpu_file

HOST_MEMORY, HOST_RESERVE = 5120 * MIB, 512 * MIB
_KERNELS_SHARE = 384 * MIB
"""More than MemTotal ever falls short of the nominal size."""


class ResizeReferee:
    def __init__(self, trial):
        self._trial, self._node, self._story = trial, trial.node, trial.story
        self._judge, self._applied = trial.referee.judge, trial.referee.applied
        self.spoil = None
        """How the next change goes wrong: fails, half, late or frozen."""
        self.reads_to_fail, self.arrives_offline = 0, False
        self.late, self.thawed = None, threading.Event()
        self._prepared = None
        self._crossed_reboot = None
        """The change that was asked for after a reboot of which the Node did not tell yet."""
        self._node.api.node_handlers.append(lambda node: node and self._judge(self._node_stored, node))

    def driver(self, life):
        return _Driver(self, life)

    def describe(self):
        vm = self._node.hypervisor.read(None)
        return replace(vm, host_free_memory=HOST_MEMORY - vm.size.memory_bytes)

    def change(self, change):
        with self._node.lock:
            self.land()  # a hypervisor makes one machine's changes in order
            how, self.spoil = self.spoil, None
            if self._node.api.node["status"]["nodeInfo"]["bootID"] != self._node.machine.boot_id:
                self._crossed_reboot = change
            unplugs = (
                change.size.cpus < change.expected.cpus
                or change.size.memory_bytes < change.expected.memory_bytes
            )
            if how == "fails":
                raise MachineError("it has failed.")
            if how == "half" and change.is_due("sim", self._node.hypervisor.size):
                size = VmSize(cpus=change.size.cpus, memory_bytes=change.expected.memory_bytes)
                self._make(VmChange(expected=change.expected, size=size))
                raise MachineError("it has failed half-way.")
            if how in ("late", "frozen") and unplugs:
                self.late = change
                raise UnfinishedError("it is still running.")
        if how == "frozen":  # past every check of hotplug's own, so only the hypervisor's guard is left
            self.thawed.wait()
            self._applied["a frozen call was made"] += 1
        self._make(change)

    def land(self):
        with self._node.lock:
            change, self.late = self.late, None
            if change:
                self._applied["a late unplug landed"] += 1
                try:
                    self._make(change)
                except SizeChangedError:
                    return

    def thaw(self):
        self.thawed.set()
        self.thawed = threading.Event()

    def _make(self, change):
        with self._trial.changing() as node:
            machine, before = node.machine, node.hypervisor.size
            cpus, blocks = set(machine.cpus.numa), set(machine.memory.numa)
            # Never online first, or a pass could see them come and go.
            plug = partial(machine.plug_cpus, online=False if self.arrives_offline else None)
            with mock.patch.object(machine, "plug_cpus", plug):
                node.hypervisor.resize(None, change)
            cpus, blocks = machine.cpus.numa.keys() - cpus, machine.memory.numa.keys() - blocks
            files = {*map(cpu_file, cpus), *map(block_file, blocks)}
            self._story.arrivals |= files
            self._story.offlined -= files
            self._judge(self._changed, change, before, node.hypervisor.size)

    def _changed(self, change, before, after):
        node = self._node
        if after.memory_bytes > before.memory_bytes:
            self._applied["a host's memory is not promised twice"] += 1
            require(HOST_MEMORY - after.memory_bytes >= HOST_RESERVE, "a growth took the host's reserve")
        for name, was, now in (
            ("cpu", before.cpus, after.cpus),
            ("memory", before.memory_bytes, after.memory_bytes),
        ):
            if now < was and change is self._crossed_reboot:
                self._applied["an unplug crossed a reboot"] += 1
                self._story.surprised, self._trial.accepted = True, None
            elif now < was and node.api.registered:
                self._part_left(name)

    def _part_left(self, name):
        node = self._node
        self._applied["no part leaves unprepared"] += 1
        shrink = json.loads(node.api.annotations.get(f"{PREFIX}state", "{}")).get("shrink", {})
        covered = shrink.get("ready") and {"cpu": "cpus", "memory": "memory"}[name] in shrink["to"]
        require(covered, f"{name} left, and no standing shrink had prepared that")
        fresh = node.kubelet.measure()
        if (
            "kubelet" not in self._story.happened
        ):  # a starting kubelet puts its own figures there for a moment
            offered = figures(node.api.node)["capacity", name]
            require(offered <= fresh.capacity[name], f"{name} left while the Node offered {offered}")
            bound = (pod.workload.requests for pod in node.pods if pod.node_name and pod.phase != "Failed")
            require(
                sum(bound, Counter())[name] <= fresh.allocatable[name], f"{name} left from under its pods"
            )

    def _node_stored(self, node):
        story, annotations = self._story, node["metadata"].get("annotations", {})
        request = json.loads(annotations.get(f"{PREFIX}request", "{}"))
        if (
            request.get("verb") == "prepare-shrink"
            and not request.get("dry_run")
            and request != self._prepared
        ):
            self._prepared, self._trial.accepted = request, None
            self._applied["a resize asked for a shrink"] += 1
            cpus = sum(
                len(range(int(ends[0]), int(ends[-1]) + 1)) for ends in _ranges(request.get("cpu_ids", ""))
            )
            bounds = {"cpu": (len(self._node.machine.cpus.online) - cpus) * 1000} if cpus else {}
            bounds |= {"memory": request["memory"] - _KERNELS_SHARE} if "memory" in request else {}
            story.ceilings.append(UNBOUNDED | bounds)
            story.shrinking, story.may_offline = request, True
        if self.late not in (None, self._crossed_reboot) and "kubelet" not in story.happened:
            self._applied["the Node is not raised while an unplug can happen"] += 1
            offered, size = amounts(node["status"]["capacity"]), self.late.size
            within = offered["cpu"] <= size.cpus * 1000 and offered["memory"] <= size.memory_bytes
            # Another hand may have plugged more of a resource that the unplug leaves alone.
            stale = self._node.hypervisor.size != self.late.expected
            require(within or stale, f"the Node offers {offered} while an unplug to {size} can still land")

    def ended(self, result, wanted):
        self._judge(self._check_result, result, wanted)

    def _check_result(self, result, wanted):
        self._applied[f"a resize ended as {result.status}"] += 1
        self._applied["a passing error of the API server fails nothing"] += 1
        passing = not self._story.troubled
        require(not (passing and result.reason is ResizeReason.API_FAILED), f"it failed at {result.error}")
        if result.status != "resized":
            return
        self._applied["a size is saved for the next start"] += 1
        saved = self._node.hypervisor.next_start
        for asked, name in ((wanted.cpus, "cpus"), (wanted.memory, "memory_bytes")):
            # A later resize may have saved another by now, but then it has changed the machine too.
            sizes = {getattr(result.after, name), getattr(self._node.hypervisor.size, name)}
            require(
                not asked or getattr(saved, name) in sizes, f"resized to {result.after}, and saved {saved}"
            )


def _ranges(text):
    return [each.split("-") for each in text.split(",") if each]


class _Driver:
    """Its calls pass the gates of the life that makes them."""

    def __init__(self, referee, life):
        self._referee, self._life = referee, life
        self._hypervisor = life.stage.node.hypervisor

    def list_machines(self):
        self._life.gate("read", "hypervisor")
        return self._hypervisor.list_machines()

    def read(self, machine):
        self._life.gate("read", "hypervisor")
        if self._referee.reads_to_fail:
            self._referee.reads_to_fail -= 1
            raise HypervisorError("no route.")
        return self._referee.describe()

    def resize(self, vm, change, *, timeout, guard):
        self._life.require_alive()
        guard()
        self._referee.change(change)

    def save(self, vm, size):
        self._life.require_alive()
        self._hypervisor.save(vm, size)

    def close(self):
        pass
