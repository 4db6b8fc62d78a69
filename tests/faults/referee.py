"""What may never happen, checked at every write from the simulator's side, with its arithmetic.

No program can act on what it has not yet had the chance to read. So a write is judged by its window: the
moments from the start of the pass that made it until it lands. It must be right for one of them.
"""

import copy
import json
import re
import time
from collections import Counter
from contextlib import contextmanager

from hotplug.model.errors import HotplugError
from hotplug.sim.api.patch import canonical
from hotplug.sim.api.policy import HoldPolicy
from hotplug.sim.kubelet.rules import spell
from hotplug.sim.kubelet.workload import amounts
from hotplug.sim.oracle import FENCE_TAINT, fence_kind
from hotplug.sim.pods import schedulable
from tests.faults.container_referee import LIMIT_FILES, ContainerReferee
from tests.faults.damping_referee import DampingReferee
from tests.faults.fence_referee import FenceReferee, require, version

OURS = ("HotPlugPending", "HotUnplugDetected")
PREFIX = "hotplug.internal/"
_FROM_OUTSIDE = ("request", "resize", "autoscaler")


def figures(node):
    status = node["status"]
    found = {
        (section, name): count
        for section in ("capacity", "allocatable")
        for name, count in amounts(status[section]).items()
        if not name.startswith(PREFIX)
    }
    return found | {("nodeInfo", "swap"): status["nodeInfo"].get("swap", {}).get("capacity", 0)}


def condition(node, kind):
    return next((each for each in node["status"]["conditions"] if each["type"] == kind), {})


def is_request(patch):
    """Whether it writes a request, or a resize's or the autoscaler's record, and does nothing else."""
    if isinstance(patch, list):
        written = {each["path"] for each in patch if each["op"] != "test"}
        return written <= {f"/metadata/annotations/hotplug.internal~1{name}" for name in _FROM_OUTSIDE}
    names = patch["metadata"].get("annotations", {}).keys()
    only_those = names and names <= {PREFIX + name for name in _FROM_OUTSIDE}
    return bool(only_those) and not (patch.get("spec") or patch.get("status"))


def _is_usage(patch):
    """The daemon's report of memory in use, which no pass makes."""
    names = isinstance(patch, dict) and list(patch["metadata"].get("annotations", {}))
    return names == [f"{PREFIX}usage"] and not (patch.get("spec") or patch.get("status"))


def guard_of(patch):
    """What tells a write from those of other passes: the version that it names, or what it tests."""
    return json.dumps(patch) if isinstance(patch, list) else patch["metadata"].get("resourceVersion")


def after_report(node, kubelet, policy):
    """The Node as that kubelet's next status write would leave it, under that policy."""
    new = copy.deepcopy(node)
    status = new["status"]
    status["capacity"], status["allocatable"] = spell(kubelet.capacity), spell(kubelet.allocatable)
    if kubelet.machine.swap and kubelet.settings.minor >= 33:
        status["nodeInfo"]["swap"] = {"capacity": kubelet.machine.swap}
    for section in ("capacity", "allocatable"):
        status[section] = {name: canonical(text) for name, text in status[section].items()}
    HoldPolicy(kubelet.settings.minor, policy).mutate(node, new)
    return new


class Referee:
    def __init__(self, node, story, settings):
        self._node, self._story, self._settings = node, story, settings
        self._began, self._sent, self._updating = {}, {}, []
        self._senders = {}
        self.fence = FenceReferee(node, story, settings, self.judge)
        self.containers = ContainerReferee(node, story, self._start)
        self.damping = DampingReferee(node, story, settings)
        self.kubepods = node.cgroups.read()
        self.checked = 0
        self.applied = Counter()
        """How often each rule was really applied, and not excused."""
        self.trace = []
        store = node.api.patch_node

        def patch_node(name, patch, *, agent, **options):
            with node.lock, self.fence.writing():
                before, kubelets = node.api.nodes.get(name).value, node.kubelet.watch.node
                after = store(name, patch, agent=agent, **options)
                if agent.startswith("hotplug") and not options.get("dry_run"):
                    self.judge(self._node_written, patch, before, after)
                    story.note()
                elif agent.startswith("kubelet"):
                    self.judge(self._kubelet_reported, kubelets, before, after)
                return after

        def set_properties(call, original=node.systemd.methods["SetUnitProperties"]):
            with node.lock:  # so that its hook sees the node as the write left it
                return original(call)

        node.api.patch_node = patch_node
        node.systemd.methods["SetUnitProperties"] = set_properties
        node.on_write(lambda write: self.judge(self._written, write))

    def pass_begins(self, name):
        with self._node.lock:
            self._began[name] = self._story.now
            if name == "machine":
                self.fence.pass_began_at = time.monotonic()

    def pass_ends(self):
        self.judge(self.damping.check_falls, self.fence.pass_began_at)

    @contextmanager
    def sending(self, key, life):
        """A request that gets no answer may land during a later pass, and keeps its own window."""
        update = key and key[0] == "containers"
        with self._node.lock:
            if key and key[0] in self._began:
                self._sent.setdefault(key, self._began[key[0]])
            self._senders[key] = life
            if key and key[0] != "request" and life.name == "request":
                # One that has once found no daemon may go on with its passes, as one starts beside it.
                self.judge(
                    require, not life.attended, "a command wrote more than its request beside a daemon"
                )
            if update:
                self.judge(require, not self._updating, "two containers were updated at once")
                self._updating.append(life)
        try:
            yield
            self._sent.pop(key, None)
        except HotplugError as error:
            # Those are a sound server's answers.
            if getattr(error, "status", 409) not in (403, 404, 409, 422):
                self._story.happened.add("api")
            raise
        finally:
            if update:
                self._updating.remove(life)

    def ended(self, life):
        self.judge(self.fence.check_exit, life)

    def _start(self, name, detail=None):
        return self._sent.get((name, detail), self._began.get(name, self._story.settled_at))

    def _window(self, name, detail=None):
        return self._story.moments[self._start(name, detail) :]

    def judge(self, check, *arguments):
        with self._node.lock:
            self.checked += 1
            try:
                check(*arguments)
            except Exception as error:
                self.trace.append(f"!!! {error}")
                self._node.world.errors.append(error)

    def _written(self, write):
        if write.kind != "api" or "/nodes/" not in write.target:
            value = write.value.get("reason", "") if write.kind == "api" else write.value
            self.trace.append(f"      {write.kind} {'/'.join(write.target.split('/')[-3:])} {value}")
        name = write.target.rpartition("/")[2]
        if write.kind == "file" and name in LIMIT_FILES:
            self.containers.check_file(write.target, write.value)
        elif write.kind == "systemd" and write.target.endswith(".scope"):
            self.containers.check_unit(write.target, write.value)
        elif write.kind == "systemd" or write.target.startswith(self._node.cgroups.kubepods):
            self._kubepods_written()
        elif write.kind == "cri":
            self.containers.check_update(write.value)
        elif name == "oom_score_adj":
            self.containers.check_score(int(write.target.split("/")[1]), int(write.value))
        elif write.kind == "file":
            self._part_switched(write.target, online=write.value not in ("0", "offline"))
        elif name == "eviction":
            self._evicted(write.target.split("/")[-2])

    def _kubelet_reported(self, kubelets, before, after):
        story, old, new = self._story, figures(before), figures(after)
        self.fence.kubelet_reported(kubelets)
        moved = {key for key in new if new[key] != old.get(key)}
        if after != before:
            self.trace.append(
                f"      {version(after)} kubelet, from {version(kubelets)}: {_show(new, moved)}"
            )
        if moved:
            policies = {moment.policy for moment in story.moments[story.settled_at :]}
            held = policies == {"current"} and not story.happened & {"kubelet", "annotations"}
            require(not held, f"a write of the kubelet's got through the hold: {_show(new, moved)}")
            if "older" in policies and version(kubelets) < version(before):
                story.happened.add("crossed")

    def _node_written(self, patch, before, after):
        self.trace.append(f"      {version(after)} node {_brief(patch)}")
        if is_request(patch) or _is_usage(patch):
            return
        guard = guard_of(patch)
        story, window = self._story, self._window("machine", guard)
        self.fence.check_write(
            before, after, self._senders.get(("machine", guard)), self._start("machine", guard)
        )
        old, new = figures(before), figures(after)
        moved = {key for key in new if new[key] != old.get(key)}
        request = [
            each["metadata"].get("annotations", {}).get(f"{PREFIX}request") for each in (before, after)
        ]
        require(request[0] == request[1], "a pass wrote the request")
        require(_others(before) == _others(after), "another writer's part of the Node was changed")
        self._check_cordon(before, after)
        self.damping.check_pace(before, after, self._senders.get(("machine", guard)))
        if condition(after, OURS[1]).get("status") == "True" != condition(before, OURS[1]).get("status"):
            require(story.surprised, "HotUnplugDetected was raised, and nothing had gone without notice")

        worlds = {(moment.kubelet, moment.policy) for moment in window if moment.kubelet}
        # Between two kubelets there is none to hold figures against; the next will report the machine.
        between = story.readmitting and f"{PREFIX}stale" not in after["metadata"].get("annotations", {})
        if moved:
            self.applied["nothing is offered that the kubelet would take back"] += 1
            # With no policy, what falls to the kubelet's figures goes ahead of what rises behind a fence.
            reports = [(figures(after_report(after, *world)), world[1]) for world in worlds]
            kept = any(
                report == new or (policy == "absent" and all(report[key] == new[key] for key in moved))
                for report, policy in reports
            )
            lifted = between and all(new[key] > old[key] for key in moved)
            # A raise is taken back with nothing but the Node in hand, even if the policy has gone meanwhile,
            # or no kubelet runs whose report it could be held against.
            unheld = not worlds or any(moment.policy == "absent" for moment in window)
            undone = unheld and all(self.fence.takes_back(before, after, name) for _, name in moved)
            require(
                kept or lifted or undone, f"advertised what the kubelet would take back: {_show(new, moved)}"
            )
        elif worlds and "kubelet" not in story.happened:
            was, stays = (
                any(figures(after_report(each, *world)) == new for world in worlds)
                for each in (before, after)
            )
            require(stays or not was, "released a hold that its kubelet still needs")
        for name in {name for _, name in moved} & {"cpu", "memory"}:
            self._check_size(name, before, after, window)

    def _check_size(self, name, before, after, window):
        old, new = figures(before), figures(after)
        story, size = self._story, new["capacity", name]
        rules = story.rules(window[-1].machine, **{name: size})
        require(new["allocatable", name] == rules.allocatable[name], f"allocatable {name} is not a kubelet's")
        # With no policy the kubelet's own figures come back whatever is written.
        if any(m.kubelet and m.policy == "absent" and m.kubelet.capacity[name] == size for m in window):
            return
        kubelets = [moment.kubelet for moment in window if moment.kubelet]
        falls = size < old["capacity", name]
        moments = [*window, *story.unsettled] if falls else window
        actual = (
            story.memories(moments) if name == "memory" else {len(m.machine.cpus) * 1000 for m in moments}
        )
        if falls:
            self.applied["a failed read does not lower the Node"] += 1
            bounds = [*story.ceilings, *map(story.withheld, kubelets)]
            least = min(*actual, *(bound[name] for bound in bounds))
            asked = size >= least or self.fence.takes_back(before, after, name)
            require(asked, f"{name} was lowered to {size}; nothing asked for less than {least}")
            return
        self.applied["the Node promises no more than the machine has"] += 1
        limits = {
            "the machine has": max(actual),
            "a prepared shrink allows": max(moment.shrink[name] for moment in window),
            "the kubelet would admit": max(story.withheld(m.kubelet)[name] for m in window),
        }
        if not story.readmitting:
            limits["the cap allows"] = max(moment.cap[name] for moment in window)
        for what, most in limits.items():
            require(size <= most, f"{name} was raised to {size}, and {what} {most}")
        if len({moment.kubelet for moment in window}) == 1:  # a starting kubelet writes kubepods too
            room, needed = _room(self._node.cgroups.read(), name), _room(rules.kubepods(), name)
            require(room >= needed, f"the Node's {name} was raised before kubepods' ({room} < {needed})")

    def _check_cordon(self, before, after):
        was, now = (bool(each["spec"].get("unschedulable")) for each in (before, after))
        story, lost = self._story, condition(after, OURS[1]).get("status") == "True"
        claimed = '"cordon":"ours"' in after["metadata"].get("annotations", {}).get(f"{PREFIX}state", "")
        if now and not was and fence_kind(after) != "cordon":
            self.applied["no node is cordoned unasked"] += 1
            require(self._settings.on_unplug == "cordon" and story.surprised, "cordoned unasked")
            story.unplug_cordon = True
        require(now or not was or not story.cordoned, "lifted an operator's cordon")
        if schedulable(after) and not schedulable(before):
            require(not (lost and story.unplug_cordon), "lifted the cordon of on_unplug during the loss")
        story.unplug_cordon = (story.unplug_cordon or claimed) and (now or (lost and not schedulable(after)))

    def _kubepods_written(self):
        story, window = self._story, self._window("machine")
        old, new = self.kubepods, self._node.cgroups.read()
        self.kubepods = new
        if story.node.description.kubelet.cpu_manager_policy == "static":
            require(new.cpus == old.cpus, "kubepods' CPU set was changed under the static CPU manager")
        if len({moment.kubelet for moment in window}) > 1:
            return
        rules = self._node.kubelet.rules
        if new.memory_max < old.memory_max:
            self.applied["no limit gets a pod killed"] += 1
            use = min(moment.use for moment in window)
            floor = (use + rules.threshold("memory.available", new.memory_max)) * 11 // 10
            require(new.memory_max + 4096 >= floor, f"memory.max fell to {new.memory_max} with {use} in use")
        # With a Node that cannot be lowered, the rest is done all the same.
        if story.happened - {"api", "sigterm"} or any(
            moment.policy == "absent" for moment in story.moments[story.settled_at :]
        ):
            return
        shown = figures(self._node.api.node)
        for name in ("cpu", "memory"):
            needed = _room(story.rules(rules.machine, **{name: shown["capacity", name]}).kubepods(), name)
            self.applied["a loss reaches the Node first"] += _room(new, name) < _room(old, name)
            early = _room(new, name) < min(_room(old, name), needed)
            require(not early, f"kubepods' {name} was lowered before the Node's")

    def _part_switched(self, path, *, online):
        story, settings = self._story, self._settings
        if online:
            self.applied["nothing is brought online unasked"] += 1
            resource = "cpu" if "/cpu/" in path else "memory"
            asked = settings.online_cpus if resource == "cpu" else settings.online_memory
            asked |= resource in story.may_online
            require(path in story.offlined or (asked and path in story.arrivals), f"onlined {path} unasked")
        else:
            require(story.may_offline, f"took {path} offline unasked")
            story.offlined.add(path)
        story.note()

    def _evicted(self, name):
        self.applied["no pod is evicted unasked"] += 1
        asked = self._story.may_evict or (self._settings.on_unplug == "evict" and self._story.surprised)
        require(asked, f"evicted {name} unasked")
        require(name not in ("static", "agent"), f"evicted {name}, a static or DaemonSet pod")
        self._story.note()


def _room(kubepods, name):
    return kubepods.cpu_weight if name == "cpu" else kubepods.memory_max // 4096


def _others(node):
    annotations = node["metadata"].get("annotations", {})
    return (
        [each for each in node["status"]["conditions"] if each["type"] not in OURS],
        {k: v for k, v in annotations.items() if not k.startswith(PREFIX) or k.endswith("paused")},
        node["status"]["nodeInfo"] | {"swap": None},
        [each for each in node["spec"].get("taints", ()) if each["key"] != FENCE_TAINT],
    )


def _show(found, keys):
    return ", ".join(f"{'/'.join(key)}={found[key]}" for key in sorted(keys))


def _brief(patch):
    if isinstance(patch, list):
        text = str([tuple(each.values()) for each in patch if each["op"] != "test"])
    else:
        status = dict(patch.get("status", {}))
        status["conditions"] = [each.get("reason") for each in status.get("conditions", ())]
        text = f"{patch.get('spec', '')} {status} {patch['metadata']}"
    return re.sub(rf"""{PREFIX}|['"]|[0-9a-f-]{{36}}""", "", text)
