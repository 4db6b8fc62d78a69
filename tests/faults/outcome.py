"""Where a node must end up once the faults are over."""

from collections import Counter
from dataclasses import replace

from hotplug.sim import oracle
from hotplug.sim.api.patch import canonical
from hotplug.sim.kubelet.rules import spell
from tests.faults.fence_referee import Violation
from tests.faults.referee import PREFIX, condition
from tests.faults.story import UNBOUNDED

_MOST_REPEATS = 3


def _bounded(story, machine, *bounds):
    sizes = {"cpu": len(machine.cpus) * 1000, "memory": machine.memory}
    return story.rules(machine, **{n: min(size, *(each[n] for each in bounds)) for n, size in sizes.items()})


def _shown(rules, swap):
    capacity, allocatable = (
        {name: canonical(text) for name, text in spell(sizes).items()}
        for sizes in (rules.capacity, rules.allocatable)
    )
    return oracle.NodeFigures(capacity, allocatable, swap if rules.settings.minor >= 33 else 0)


def figure_differences(node, story):
    """A Node that cannot be held at these figures has work undone, too."""
    return _compare(node, story, held=True)[0]


def _compare(node, story, *, held=False):
    """With a fresh kubelet's figures, less what is withheld. Also gives three sets of figures."""
    with node.lock:
        wanted, stale, policy = node.expected(), node.kubelet.rules, node.api.policy.state
        machine = node.kubelet.measure().machine
        usable = _bounded(story, machine, story.withheld(stale), story.shrink)
        rules = _bounded(story, machine, story.withheld(stale), story.shrink, story.cap)
        own, target = _shown(stale, stale.machine.swap), _shown(rules, machine.swap)
        shown = own if policy == "absent" and not held else target
        top = usable.kubepods()
        found = node.observed()
        containers = dict(wanted.containers)
        if "default/orphan/main" in containers:  # the referee sees that nothing is written to it
            containers["default/orphan/main"] = found.containers["default/orphan/main"]
        if story.forgot_writes:  # its own earlier values now pass for somebody's choice
            containers |= {name: found.containers[name] for name in story.corrected & containers.keys()}
        # A kubelet that started with no swap leaves that figure as it finds it, so any may pass for its own.
        swapless = not own.swap
        if swapless and policy == "absent":
            shown = replace(shown, swap=found.node.swap)
        wanted = replace(
            wanted,
            node=shown,
            kubepods=replace(wanted.kubepods, memory_max=top.memory_max, cpu_weight=top.cpu_weight),
            containers=containers,
        )
        return list(oracle.differences(found, wanted)), own, target, shown


def differences(node, story, settings):
    """The figures; then the hold and the conditions."""
    with node.lock:
        lines, own, target, shown = _compare(node, story)
        stale, machine, swapless = node.kubelet.rules, node.kubelet.measure().machine, not own.swap
        held = any(PREFIX + name in node.api.annotations for name in ("boot-id", "stale", "target", "swap"))
        if held != (shown != own) and not (swapless and replace(shown, swap=0) == own):
            lines.append(f"held: {held}")

        offline = {f"sys/devices/system/memory/memory{block}/state" for block in node.machine.memory.offline}
        cpus = node.machine.cpus
        offline |= {f"sys/devices/system/cpu/cpu{cpu}/online" for cpu in cpus.numa.keys() - cpus.online}
        if story.shrink == UNBOUNDED:
            lines += [
                f"{path}: left offline by a shrink" for path in offline & story.offlined - story.stay_offline
            ]
        grown = any(size < node.kubelet.measure().capacity[n] for n, size in story.withheld(stale).items())
        must = {
            "StaticManager": grown,
            "NoHoldPolicy": shown != target,
        }
        reasons = {reason for reason, due in must.items() if due} or {"UpToDate"}
        if story.withheld(stale) != UNBOUNDED and (stale.machine != machine or node.machine.memory.balloon):
            reasons.add("StaticManager")  # it also warns that the next kubelet would not start
        if offline & story.arrivals and not settings.online_cpus:
            reasons.add("OfflineArrivals")
        requested = sum((pod.workload.requests for pod in node.kubelet.pods.values()), Counter())
        if requested - Counter(_bounded(story, machine, story.cap).allocatable):
            reasons = (reasons - {"UpToDate"}) | {"PodsDoNotFit"}
        if node.machine.memory.offline and story.forgot:
            reasons.add("OfflineAtStart")
        if reasons & {"UpToDate", "PodsDoNotFit"} and "default/orphan/main" in node.expected().containers:
            reasons.add("ContainersUnchecked")  # it is never touched, so a resize may leave it stale
        if (reason := condition(node.api.node, "HotPlugPending").get("reason")) not in reasons:
            lines.append(f"HotPlugPending: {reason}, expected one of {sorted(reasons)}")
        return lines


def check_noise(lives, events, *, steps):
    """A daemon may say what changed as often as it changes, but a complaint only once."""
    for life in lives:
        lines = Counter(str(line) for line in life.log if line["event"] in ("waiting", "pending", "skipped"))
        crashes = [line for line in life.log if line["event"] == "internal error"]
        if crashes:
            raise Violation(f"the daemon met an internal error: {crashes[0]}")
        for line, count in lines.most_common(1):
            if count > _MOST_REPEATS:
                raise Violation(f"logged {count} times: {line}")
        if len(life.log) > 20 + 12 * steps:
            raise Violation(f"{len(life.log)} log lines for {steps} steps")
    if len(events) > 3 + 2 * steps:
        reasons = ", ".join(event["reason"] for event in events)
        raise Violation(f"{len(events)} events for {steps} steps: {reasons}")
