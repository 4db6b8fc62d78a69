"""A real cluster's pods, replayed on ten nodes. The planner is real; the scheduler and the clock are not."""

import csv
import itertools
import math
import sys
from collections import deque
from dataclasses import dataclass, field, replace

from hotplug.model.vm import VmDimm
from hotplug.planning.autoscaling.nodes import Inventory
from hotplug.planning.autoscaling.plan import plan
from hotplug.planning.autoscaling.pods import Pod, PodSpec
from hotplug.planning.autoscaling.snapshot import CancelShrink, Policy, Resize, Snapshot, Store
from hotplug.planning.resizing.options import Result
from hotplug.resize.autoscale.view import read_cluster_node
from tests.bench.results import ROOT, Row, Series, at_most
from tests.unit.cluster_objects import GIB, MIB, machine, node, read

TRACE = ROOT.parent / "shared/traces/openb_pod_list_default.csv"
FIRST_DAYS, SCALE = (116, 123, 130, 137), 8
"""The trace's pods are large, so each request is divided."""
NODES, SLOTS = 10, 16
BOOT_CPUS, BOOT_MEMORY, MOST = 4, 8 * GIB, ("32", "128Gi")
MINUTE, HOUR, DAY = 60, 3600, 86400
WEEK = 7 * DAY
GROWING, SHRINKING = 3, 15
"""Seconds, which are assumed."""
FLAP = 10 * MINUTE
RESERVED, OFFERED_SHARE = 376 * MIB, 0.95
"""A machine offers its memory less an eviction threshold of 5%, and less so much more."""


@dataclass
class Guest:
    """By DIMMs, each growth of memory is one, and only whole ones leave. virtio-mem moves in blocks."""

    name: str
    by_dimms: bool = True
    virtio_mem: int = 0
    cpus: int = BOOT_CPUS
    dimms: list = field(default_factory=list)
    ends: float = math.inf
    moves: list = field(default_factory=list)
    history: object = None
    attempt: object = None
    cpu_used: int = 0
    memory_used: int = 0

    @property
    def memory(self):
        return BOOT_MEMORY + sum(self.dimms) + self.virtio_mem

    def describe(self):
        limits = {
            "min_cpus": 1,
            "max_cpus": 64,
            "min_memory_bytes": BOOT_MEMORY,
            "free_slots": SLOTS - len(self.dimms) if self.by_dimms else None,
        }
        made = node(
            self.name, self.cpus, self.memory, most=MOST, eviction_percent=5, readiness={"range": limits}
        )
        [self.seen] = read(read_cluster_node, [made])
        self.history = self.history or self.seen.scaling.history
        dimms = tuple(VmDimm(slot=slot, size_bytes=size) for slot, size in enumerate(self.dimms))
        ceiling = 64, 256 * GIB if len(dimms) < SLOTS else self.memory
        self.machine = machine(
            self.seen, removal="any", dimms=dimms, virtio_mem=self.virtio_mem, ceiling=ceiling
        )
        self.offers = self.seen.allocatable

    def begin(self, attempt, now):
        self.attempt = attempt
        self.ends = now + (GROWING if attempt.grows else SHRINKING)
        if not attempt.grows:  # the Node is lowered first
            [lowered] = read(
                read_cluster_node, [node("x", attempt.to.cpus, attempt.to.memory, eviction_percent=5)]
            )
            self.offers = lowered.allocatable

    def end(self, now, status="resized"):
        attempt, self.attempt, self.ends = self.attempt, None, math.inf
        result = Result(node=self.name, status=status)
        self.history = self.history.after(result, grows=attempt.grows, began=attempt.since, now=now)
        if status == "resized":
            self.moves.append((now, attempt.to.cpus - self.cpus, attempt.to.memory - self.memory))
            self.cpus, more = attempt.to.cpus, attempt.to.memory - self.memory
            if not self.by_dimms:
                self.virtio_mem += more
            elif more > 0:
                self.dimms.append(more)
            elif more:
                sets = (each for n in range(SLOTS + 1) for each in itertools.combinations(self.dimms, n))
                for size in next(each for each in sets if sum(each) == -more):
                    self.dimms.remove(size)
        self.describe()
        assert self.cpu_used <= self.offers["cpu"]
        assert self.memory_used <= self.offers["memory"]

    def free_share(self, spec):
        """The default scheduler's score, which prefers the emptiest node. None if the pod does not fit."""
        cpu = 1 - (self.cpu_used + spec.cpu) / self.offers["cpu"]
        memory = 1 - (self.memory_used + spec.memory) / self.offers["memory"]
        return cpu + memory if min(cpu, memory) >= 0 else None


def read_events(first_day):
    """In the order of their times: the second of the week, a pod's name, and its spec or None for its end."""
    start, events = first_day * DAY, []
    with TRACE.open() as file:
        for row in csv.DictReader(file):
            created, deleted = (int(row[each]) - start for each in ("creation_time", "deletion_time"))
            if created < min(WEEK, deleted) and deleted > 0:
                spec = PodSpec(
                    cpu=int(row["cpu_milli"]) // SCALE, memory=int(row["memory_mib"]) * MIB // SCALE
                )
                events += [(max(0, created), row["name"], spec), (deleted, row["name"], None)]
    return deque(sorted(events, key=lambda event: event[0]))


def machines_for(requests):
    """The least memory with which the nodes offer so much, as if pods could be split between them."""
    return max(NODES * BOOT_MEMORY, (requests + NODES * RESERVED) / OFFERED_SHARE)


class Week:
    def __init__(self, first_day, **machines):
        self.first_day, self.events, self.timers = first_day, read_events(first_day), {}
        self.guests = {f"node-{n}": Guest(f"node-{n}", **machines) for n in range(NODES)}
        for guest in self.guests.values():
            guest.describe()
        self.pods, self.waiting, self.waits = {}, [], []
        self.memory_hours = self.least_hours = self.peak = 0

    def create(self, name, spec, now):
        self.pods[name] = Pod(name=name, uid=name, spec=spec, waits="unschedulable", since=now)
        self.waiting.append(name)

    def delete(self, name, now):
        pod = self.pods.pop(name)
        if pod.node:
            self.guests[pod.node].cpu_used -= pod.spec.cpu
            self.guests[pod.node].memory_used -= pod.spec.memory
        else:
            self.waiting.remove(name)
            self.waits.append(now - pod.since)

    def change_load(self, now):
        while self.events and self.events[0][0] <= now:
            _, name, spec = self.events.popleft()
            if spec:
                self.create(name, spec, now)
            else:
                self.delete(name, now)

    def schedule(self, now):
        for name in list(self.waiting):
            pod = self.pods[name]
            shares = {each.name: each.free_share(pod.spec) for each in self.guests.values()}
            if fitting := [each for each, share in shares.items() if share is not None]:
                guest = self.guests[max(fitting, key=shares.get)]
                guest.cpu_used += pod.spec.cpu
                guest.memory_used += pod.spec.memory
                self.pods[name] = Pod(name=name, uid=name, spec=pod.spec, node=guest.name)
                self.waiting.remove(name)
                self.waits.append(now - pod.since)

    def autoscale(self, now):
        guests = self.guests.values()
        snapshot = Snapshot(
            now=now,
            nodes=[replace(g.seen, scaling=replace(g.seen.scaling, history=g.history)) for g in guests],
            pods=list(self.pods.values()),
            inventory=Inventory(machines={each.name: each.machine for each in guests}),
            running={each.name: each.attempt for each in guests if each.attempt},
        )
        decided = plan(snapshot, Policy(), self.timers)
        self.timers = decided.timers
        for step in decided.steps:
            match step:
                case Resize():
                    self.guests[step.node].begin(step.attempt, now)
                case Store():
                    self.guests[step.node].history = step.history
                case CancelShrink():
                    self.guests[step.node].end(now, "cancelled")

    def run(self):
        now, guests = 0, self.guests.values()
        while now < WEEK:
            for guest in guests:
                if guest.ends <= now:
                    guest.end(now)
            self.change_load(now)
            self.schedule(now)
            self.autoscale(now)
            arrival = self.events[0][0] if self.events else WEEK
            then = min(arrival, now + (5 if self.waiting else MINUTE), *(guest.ends for guest in guests))
            least = machines_for(sum(pod.spec.memory for pod in self.pods.values()))
            hours = (then - now) / HOUR
            self.memory_hours += sum(guest.memory for guest in guests) / GIB * hours
            self.least_hours += least / GIB * hours
            self.peak, now = max(self.peak, least), then
        self.waits += [now - self.pods[name].since for name in self.waiting]
        return self

    def nobody_waits(self):
        """With no autoscaler."""
        while self.events and self.events[0][0] < WEEK and not self.waiting:
            now = self.events[0][0]
            self.change_load(now)
            self.schedule(now)
        return not self.waiting

    def roomy_hours(self):
        """For the smallest equal nodes, with all the CPUs, on which this scheduler keeps no pod waiting."""
        gib = math.ceil(self.peak / NODES / GIB)
        while not Week(self.first_day, cpus=int(MOST[0]), virtio_mem=gib * GIB - BOOT_MEMORY).nobody_waits():
            gib += 1
            assert gib < 1024, "no size is enough"
        return gib * NODES * WEEK / HOUR

    def flaps(self):
        """How often a node's CPUs or memory moved one way, and within ten minutes the other."""
        return sum(
            any(
                later[0] - move[0] < FLAP and move[n] * later[n] < 0
                for later in guest.moves[at + 1 :]
                for n in (1, 2)
            )
            for guest in self.guests.values()
            for at, move in enumerate(guest.moves)
        )


def measure(first_days=FIRST_DAYS):
    if not TRACE.exists():
        print(f"skipped: {TRACE} is not there.", file=sys.stderr)
        return []
    by_dimms = [Week(day).run() for day in first_days]
    weeks = [Week(day, by_dimms=False).run() for day in first_days]
    fixed = Series("fixed nodes", [week.peak / GIB * WEEK / HOUR for week in weeks], "GiB-hours")

    def each(label, read_week, unit=""):
        return Series(label, [read_week(week) for week in weeks], unit)

    def held(label, hours, target=""):
        saved = Series("", [100 - 100 * a / b for a, b in zip(hours, fixed.values, strict=True)], "%")
        return Row(Series(label, hours, "GiB-hours"), fixed, target, f"saves {saved}", min(saved.values) > 0)

    resizes = each(
        "Resizes of each node in a day", lambda w: sum(len(g.moves) for g in w.guests.values()) / NODES / 7
    )
    return [
        held("Memory held in a week, by virtio-mem", [week.memory_hours for week in weeks], "less"),
        held("The same by DIMMs", [week.memory_hours for week in by_dimms], "less"),
        held("The best possible", [week.least_hours for week in weeks]),
        Row(each("Equal fixed nodes on which no pod waits", Week.roomy_hours, "GiB-hours")),
        Row(
            each("Pods that waited", lambda w: sum(map(bool, w.waits))),
            each("all pods", lambda w: len(w.waits)),
        ),
        Row(Series("Their wait", [wait for week in weeks for wait in week.waits if wait], "s")),
        Row(resizes),
        at_most(0, each("Resizes reversed within ten minutes", Week.flaps)),
    ]
