"""A week of daily load on ten nodes. The planner is real; the scheduler, the load and the clock are not."""

import itertools
import math
import random
from collections import deque
from dataclasses import dataclass, field, replace

from hotplug.model.vm import VmDimm
from hotplug.planning.autoscaling.nodes import Inventory
from hotplug.planning.autoscaling.plan import plan
from hotplug.planning.autoscaling.pods import Pod, PodSpec
from hotplug.planning.autoscaling.snapshot import CancelShrink, Policy, Resize, Snapshot, Store
from hotplug.planning.resizing.options import Result
from hotplug.resize.autoscale.view import read_cluster_node
from tests.bench.results import Row, Series, at_most
from tests.unit.cluster_objects import GIB, MIB, machine, node, read

NODES, SERVICES, SLOTS = 10, 12, 16
BOOT_CPUS, BOOT_MEMORY, MOST = 4, 8 * GIB, ("24", "64Gi")
MINUTE, HOUR, DAY = 60, 3600, 86400
BATCH, GROWING, SHRINKING = 1, 5, 15
"""Seconds, which are assumed."""
FLAP = 10 * MINUTE


@dataclass
class Guest:
    """Each growth of memory is one DIMM, and only whole ones leave."""

    name: str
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
        return BOOT_MEMORY + sum(self.dimms)

    def describe(self):
        limits = {
            "min_cpus": 1,
            "max_cpus": 64,
            "min_memory_bytes": BOOT_MEMORY,
            "free_slots": SLOTS - len(self.dimms),
        }
        made = node(
            self.name, self.cpus, self.memory, most=MOST, eviction_percent=5, readiness={"range": limits}
        )
        [self.seen] = read(read_cluster_node, [made])
        self.history = self.history or self.seen.scaling.history
        dimms = tuple(VmDimm(slot=slot, size_bytes=size) for slot, size in enumerate(self.dimms))
        ceiling = 64, 256 * GIB if len(dimms) < SLOTS else self.memory
        self.machine = machine(self.seen, removal="any", dimms=dimms, ceiling=ceiling)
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
            if more > 0:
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


class Service:
    """A Deployment under a horizontal autoscaler, with that one's five minutes of delay on the way down."""

    def __init__(self, chance):
        self.spec = PodSpec(
            cpu=chance.choice((250, 500, 1000)), memory=chance.choice((512, 1024, 2048, 3072)) * MIB
        )
        self.peak, self.noon = chance.randint(10, 24), chance.uniform(12, 16) * HOUR
        self.noise, self.wishes, self.pods = 0, deque(maxlen=5), []

    def replicas(self, now, chance):
        daylight = max(0, math.cos((now - self.noon) / DAY * 2 * math.pi))
        self.noise = 0.95 * self.noise + chance.gauss(0, 0.025)
        weekend = 0.5 if now // DAY >= 5 else 1
        self.wishes.append(math.ceil(self.peak * (0.2 + 0.8 * daylight * weekend) * (1 + self.noise)))
        return max(self.wishes)


class Week:
    def __init__(self, seed, policy):
        self.chance, self.policy, self.demand = random.Random(seed), policy, {}
        self.guests = {f"node-{n}": Guest(f"node-{n}") for n in range(NODES)}
        for guest in self.guests.values():
            guest.describe()
        self.services = [Service(self.chance) for _ in range(SERVICES)]
        self.pods, self.waiting, self.jobs, self.numbers = {}, [], {}, itertools.count()
        self.waits, self.memory_hours, self.peak = [], 0, 0

    def create(self, spec, now):
        name = str(next(self.numbers))
        self.pods[name] = Pod(name=name, uid=name, spec=spec, waits="unschedulable", since=now)
        self.waiting.append(name)
        return name

    def delete(self, name, now):
        pod = self.pods.pop(name)
        if pod.node:
            self.guests[pod.node].cpu_used -= pod.spec.cpu
            self.guests[pod.node].memory_used -= pod.spec.memory
        else:
            self.waiting.remove(name)
            self.waits.append(now - pod.since)

    def change_load(self, now):
        for service in self.services:
            wanted = service.replicas(now, self.chance)
            while len(service.pods) < wanted:
                service.pods.append(self.create(service.spec, now))
            while len(service.pods) > wanted:
                self.delete(service.pods.pop(), now)
        for name in [name for name, ends in self.jobs.items() if ends <= now]:
            del self.jobs[name]
            self.delete(name, now)
        for _ in range(4 * (now % DAY == 2 * HOUR)):  # the nightly batch
            self.jobs[self.create(PodSpec(cpu=4000, memory=16 * GIB), now)] = (
                now + self.chance.uniform(0.5, 1.5) * HOUR
            )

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
        decided = plan(snapshot, self.policy, self.demand)
        self.demand = decided.timers
        for step in decided.steps:
            match step:
                case Resize():
                    self.guests[step.node].begin(step.attempt, now)
                case Store():
                    self.guests[step.node].history = step.history
                case CancelShrink():
                    self.guests[step.node].end(now, "cancelled")

    def run(self, days):
        now, due, guests = 0, 0, self.guests.values()
        while now < days * DAY:
            ended = [guest for guest in guests if guest.ends <= now]
            for guest in ended:
                guest.end(now)
            if now % MINUTE == 0:
                self.change_load(now)
                self.peak = max(self.peak, sum(pod.spec.memory for pod in self.pods.values()))
            if now >= due:
                self.autoscale(now)
                due = now + 5 if self.waiting else math.inf
            if ended or now % MINUTE == 0:
                due = min(due, now + BATCH)
            self.schedule(now)
            then = min(due, now - now % MINUTE + MINUTE, *(guest.ends for guest in guests))
            self.memory_hours += sum(guest.memory for guest in guests) / GIB * (then - now) / HOUR
            now = then
        self.waits += [now - self.pods[name].since for name in self.waiting]
        return self

    def fixed_hours(self, days):
        """For the smallest equal nodes that offer the week's peak, as if pods could be packed perfectly."""
        sizes = (
            read(read_cluster_node, [node("x", 2, f"{gib}Gi", eviction_percent=5)])[0]
            for gib in itertools.count(1)
        )
        gib = next(n for n, each in enumerate(sizes, 1) if each.allocatable["memory"] * NODES >= self.peak)
        return gib * NODES * days * 24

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


def measure(seeds=(1, 2, 3), days=7, policy=None):
    weeks = [Week(seed, policy or Policy()).run(days) for seed in seeds]

    def each(label, read_week, unit=""):
        return Series(label, [read_week(week) for week in weeks], unit)

    used, fixed = (
        each("Memory held in a week", lambda w: w.memory_hours, "GiB-hours"),
        each("fixed nodes", lambda w: w.fixed_hours(days), "GiB-hours"),
    )
    saved = each("", lambda w: 100 - 100 * w.memory_hours / w.fixed_hours(days), "%")
    return [
        Row(used, fixed, "less", f"saved {saved}", min(saved.values) > 0),
        Row(
            each("Pods that waited", lambda w: sum(map(bool, w.waits))),
            each("all pods", lambda w: len(w.waits)),
        ),
        Row(Series("Their wait", [wait for week in weeks for wait in week.waits if wait], "s")),
        Row(
            each(
                "Resizes of each node in a day",
                lambda w: sum(len(g.moves) for g in w.guests.values()) / NODES / days,
            )
        ),
        at_most(0, each("Resizes reversed within ten minutes", Week.flaps)),
    ]
