"""What was true of the node, moment by moment, and what the schedule has done to it."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from hotplug.model.idset import IdSet
from hotplug.sim.kubelet.rules import Measurement, Rules
from hotplug.sim.kubelet.workload import amounts

MIB = 1 << 20
LEAST_MEMORY = 900 * MIB
LONG = 1e6
"""Seconds: a shrink's deadline that no jump of the clock reaches."""
UNBOUNDED = {"cpu": 1 << 60, "memory": 1 << 60}


def pick(choices, n):
    choices = list(choices)
    return choices[n % len(choices)] if choices else None


def cpu_file(cpu):
    return f"sys/devices/system/cpu/cpu{cpu}/online"


def block_file(block):
    return f"sys/devices/system/memory/memory{block}/state"


@dataclass(frozen=True)
class Moment:
    machine: Measurement
    balloon: int
    kubelet: Rules | None
    """None while it is down."""
    policy: str
    use: int
    cap: dict
    shrink: dict
    time: float = field(default_factory=time.monotonic)

    @property
    def plugged(self):
        return self.machine.memory + self.balloon


@dataclass
class Story:
    node: object
    cap: dict = field(default_factory=lambda: UNBOUNDED)
    """The last good one. Amounts are millicores and bytes."""
    cap_is_bad: bool = False
    shrink: dict = field(default_factory=lambda: UNBOUNDED)
    """Of a `shrink prepare` that has said yes, and has not been ended."""
    shrinking: object = None
    """The request of a shrink that may be under way."""
    ceilings: list = field(default_factory=list)
    """Every cap and shrink that was asked for since the node last settled."""
    happened: set = field(default_factory=set)
    """Since then: api, kubelet, reboot, heartbeat, crossed, annotations, memo, run, files, paused,
    sigterm."""
    troubled: bool = False
    """Since then, any fault at all."""
    forgot: bool = False
    """hotplug may have made its first look at a machine that had parts offline."""
    forgot_writes: bool = False
    """The Node's state was lost while /run was unwritable, so nothing may say what hotplug has written."""
    corrected: set = field(default_factory=set)
    """The containers that hotplug has written to."""
    surprised: bool = False
    """Something has gone without notice, and may not be back."""
    crowded: bool = False
    """Since then, the pods have exceeded the allocatable of a capped Node."""
    cordoned: bool = False
    """By an operator."""
    unplug_cordon: bool = False
    """By hotplug, for `on_unplug`."""
    arrivals: set = field(default_factory=set)
    """The files of parts that arrived offline, or that were online only since the node last settled."""
    offlined: set = field(default_factory=set)
    """The files of parts that a shrink took offline."""
    stay_offline: set = field(default_factory=set)
    may_online: set = field(default_factory=set)
    """The resources that a resize was asked to change."""
    may_offline: bool = False
    may_evict: bool = False
    swapped: dict = field(default_factory=dict)
    """By container ID, each moment at which it came to use swap, and how much."""
    chosen_at: dict = field(default_factory=dict)
    moments: list = field(default_factory=list)
    settled_at: int = 0

    @property
    def now(self):
        return len(self.moments) - 1

    @property
    def readmitting(self):
        """A cap gives way while a kubelet starts, as it would fail the pods that exceed it."""
        return self.crowded and "kubelet" in self.happened

    def note(self):
        node = self.node
        with node.lock:
            moment = Moment(
                machine=Measurement.of(node.machine),
                balloon=node.machine.memory.balloon,
                kubelet=node.kubelet.rules if node.kubelet.process else None,
                policy=node.api.policy.state,
                use=node.cgroups.working_set,
                cap=UNBOUNDED if self.cap_is_bad else self.cap,
                shrink=self.shrink,
            )
            self.moments.append(moment)
            stored = node.api.registered and node.machine.boot_id in str(node.api.annotations)
            self.forgot |= bool(node.machine.memory.offline) and (
                not stored or "annotations" in self.happened
            )
            if node.api.registered and any(bound != UNBOUNDED for bound in self.ceilings):
                bound = (
                    pod.workload.requests for pod in node.pods if pod.node_name and pod.phase != "Failed"
                )
                self.crowded |= bool(sum(bound, Counter()) - amounts(node.api.node["status"]["allocatable"]))
            return moment

    def settle(self):
        self.happened.clear()
        self.troubled = False
        self.ceilings, self.crowded = [self.cap, self.shrink], False
        self.note()
        self.settled_at = self.now

    @property
    def unsettled(self):
        """The moments whose size damping may still be following."""
        return self.moments[self.settled_at :]

    def memories(self, window):
        """The sizes that count as actual: a balloon is followed apart from the rest."""
        balloons = {moment.balloon for moment in self.unsettled}
        return {
            plugged - balloon for plugged in {moment.plugged for moment in window} for balloon in balloons
        }

    def rules(self, machine, **changes):
        """Those of a kubelet started on a machine that differs from `machine`."""
        if "cpu" in changes:
            changes["cpus"] = IdSet.of(range(changes.pop("cpu") // 1000))
        return Rules(self.node.description.kubelet, replace(machine, **changes))

    def withheld(self, kubelet):
        """What a static manager allows."""
        settings, bounds = self.node.description.kubelet, dict(UNBOUNDED)
        if kubelet and settings.cpu_manager_policy == "static":
            bounds["cpu"] = kubelet.capacity["cpu"]
        if kubelet and settings.memory_manager_policy == "Static":
            bounds["memory"] = kubelet.capacity["memory"]
        return bounds
