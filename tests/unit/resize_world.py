"""A Node, a daemon and a machine for the resize reconciler, on a fake clock and with no threads.

The daemon here only keeps its side of the request protocol, one step at each tick. The real one runs under
the reconciler in `tests/integration` and `tests/faults`.
"""

import functools
import json

from msgspec import structs

from hotplug.cluster.api import ApiError
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.nodes import read_node
from hotplug.model.request import REQUEST, Request, Verb
from hotplug.model.resize import RESIZE, begun_unplug, resize_record
from hotplug.model.stored import encode
from hotplug.model.vm import Listing, MachineError, Range, UnfinishedError, VirtualMachine, VmSize
from hotplug.planning.resizing.options import Options
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.machines import MachineCache
from hotplug.resize.reconciler import ResizeReconciler
from tests.unit.cluster_objects import BLOCK, GIB, KERNEL, NOW, node, node_status

START = VmSize(cpus=4, memory_bytes=4 * GIB)
_read = functools.lru_cache(read_node)


class FakeClock:
    def __init__(self):
        self.seconds = 0.0

    def now(self):
        return NOW + self.seconds

    def uptime(self):
        return self.seconds


class Machine:
    """It is its own driver. Only its CPUs can leave."""

    def __init__(self, world):
        self.world, self.size, self.next_start = world, START, START
        self.fails = self.is_late = False
        self.late_size = None
        self.changes = []
        self.before_change = lambda: None

    def list_machines(self):
        return Listing(machines=(self._describe(),))

    def read(self, _):
        self._fail()
        return self._describe()

    def resize(self, vm, change, *, timeout, guard):
        self._fail()
        self.land()
        if not change.is_due("a", self.size):
            return
        self.before_change()
        guard()
        self.late_size = change.size
        if self.is_late and change.size.cpus < self.size.cpus:
            self.is_late = False
            raise UnfinishedError("it is still running.")
        self.land()

    def land(self):
        size, self.late_size = self.late_size, None
        if size:
            assert size.cpus >= self.size.cpus or self.world.prepared_for(size), "a part left unprepared"
            self.size = size
            self.changes.append(size)

    def save(self, vm, size):
        self._fail()
        self.next_start = size

    def close(self):
        pass

    def _fail(self):
        if self.fails:
            self.fails = False
            raise MachineError("it has failed.")

    def _describe(self):
        ranges = {
            "cpus": Range(least=1, most=16),
            "memory": Range(least=GIB, most=64 * GIB, steps=((0, BLOCK),)),
        }
        return VirtualMachine(
            id="a", name="a", uuid="uuid-a", size=self.size, next_start=self.next_start, **ranges
        )


class World:
    """It is also the reconciler's store."""

    def __init__(self):
        self.clock, self.machine = FakeClock(), Machine(self)
        self.annotations, self.events, self.calls = {}, [], []
        self.offered, self.fenced, self.shrink, self.response = START, 0, None, None
        self.failure = ""
        """A reason of HotPlugPending that keeps the Node at its first size."""
        self.exists = self.daemon_runs = True
        self.requests, self.api_faults = 0, {}
        """By the number of the request: a status, or "lost" for a write that is stored and not answered."""

    def reconciler(self, wanted, **options):
        clock = ClusterClock(lambda: None, self.clock)
        hypervisors = [Hypervisor(name="rack", connect=lambda: self.machine)]
        machines = MachineCache(hypervisors, clock, spawn=self.calls.append)
        return ResizeReconciler("a", wanted, Options(**options), store=self, machines=machines, clock=clock)

    def run(self, reconciler, *, until=lambda: False):
        """Gives the result, or None if `until` came true first."""
        while not until():
            delay = reconciler.reconcile()
            if delay is None:
                return reconciler.result
            if not until():
                self.tick(delay)
            assert self.clock.seconds < 3600, f"it never ends, and is at {reconciler.progress}"
        return None

    def tick(self, seconds=0.1):
        self.clock.seconds += seconds
        while self.calls:
            self.calls.pop(0)()
        if self.daemon_runs:
            self._daemon_pass()
        late = self.machine.late_size
        assert not late or self.offered.cpus <= late.cpus, "the Node was raised while an unplug could land"
        assert self.offered.cpus <= self.machine.size.cpus, "the Node offers more than the machine has"

    def prepared_for(self, size):
        return self.shrink and self.shrink["ready"] and self.offered.cpus <= size.cpus

    def abort(self):
        """As `hotplug shrink abort` does."""
        request = Request(verb=Verb.ABORT_SHRINK, id=f"other-{self.requests}")
        self.annotations[REQUEST] = encode(request.addressed(boot="b", now=self.clock.now()))

    @property
    def record(self):
        return resize_record(self.node)

    @property
    def node(self):
        size = self.machine.size
        extent = {"cpus": f"0-{size.cpus - 1}", "memory": size.memory_bytes - KERNEL}
        state = {"actual": extent, "shrink": self.shrink, "response": self.response}
        taints = [{"key": "hotplug.internal/resizing", "effect": "NoSchedule"}] if self.fenced else []
        made = node("a", state=state, most=(None, None), spec={"taints": taints})
        made["status"] |= node_status(self.offered.cpus, self.offered.memory_bytes)
        if self.failure:
            made["status"] |= node_status(START.cpus, START.memory_bytes)
            made["status"]["conditions"][-1] |= {"status": "True", "reason": self.failure}
        made["metadata"]["annotations"] |= self.annotations
        return _read(json.dumps(made).encode())

    def fetch(self):
        self._request()
        return self.node if self.exists else None

    def write(self, seen, step):
        fault = self._request(writes=True)
        if seen.annotations != self.node.annotations:
            raise ApiError("a conflict.", status=409)
        if step.record:
            self.annotations[RESIZE] = encode(step.record)
        if step.request:
            self.annotations[REQUEST] = encode(step.request)
        elif step.withdraw_request:
            del self.annotations[REQUEST]
        if fault:
            raise ApiError("the connection broke.")

    def post_event(self, event):
        self._request()
        self.events.append(event.reason)

    def _request(self, *, writes=False):
        self.requests += 1
        fault = self.api_faults.pop(self.requests, None)
        if fault and not (fault == "lost" and writes):
            raise ApiError("it has failed.", status=0 if fault == "lost" else fault, retry_after=fault == 429)
        return fault

    def _daemon_pass(self):
        request, response = self.node.request, self.response
        if response and not (request and request.id == response["id"]):
            if response["phase"] == "fitting":
                self.shrink = None
            self.response = response = None
        if self.shrink and self.clock.now() >= self.shrink["deadline"]:
            self.shrink = None
        if request and not response:
            self.response = {"id": request.id, "since": 0, "phase": "done"} | self._begin(request)
        elif response and response["phase"] == "fitting":
            self.shrink |= {"ready": True, "deadline": self.clock.now() + request.ttl_seconds}
            response["phase"] = "done"
        size = self.machine.size
        target = (
            structs.replace(size, cpus=min(size.cpus, self.shrink["to"]["cpus"])) if self.shrink else size
        )
        rises = target.cpus > self.offered.cpus or target.memory_bytes > self.offered.memory_bytes
        self.fenced = 4 if rises else max(0, self.fenced - 1)  # in ticks
        self.offered = target

    def _begin(self, request):
        if request.dry_run or request.verb is Verb.ONLINE:
            return {}
        if request.verb is Verb.PREPARE_SHRINK:
            to = {"cpus": self.machine.size.cpus - len(request.cpu_ids)}
            self.shrink = {
                "to": to,
                "deadline": self.clock.now() + 360,
                "ready": False,
                "request": request.id,
            }
            return {"phase": "fitting"}
        owner = begun_unplug(self.node)
        if request.verb is Verb.ABORT_SHRINK and owner and owner.status.request != request.id:
            return {"error": "an unplug has begun."}
        self.shrink = None
        return {}
