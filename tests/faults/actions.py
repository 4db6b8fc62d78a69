"""What a schedule can do to a node. Each takes the trial and a number that chooses among its forms."""

import errno
from collections import Counter
from functools import partial

from hotplug.sim import FAULTS, Pod
from hotplug.sim.kubelet.rules import spell
from hotplug.sim.oracle import FENCE, FENCE_TAINT
from tests.faults.container_actions import churn_pods, use_swap
from tests.faults.fence_referee import allocatable
from tests.faults.neighbour import Neighbour
from tests.faults.referee import PREFIX
from tests.faults.shrinking import ENDINGS, accept, shrink_prepare
from tests.faults.story import LEAST_MEMORY, MIB, UNBOUNDED, block_file, cpu_file, pick
from tests.faults.trial import CAP, run_once

_BLOCK = 128 * MIB
_SPECIAL = ("orphan", "static", "agent")


def plug_cpu(trial, n):
    machine = trial.node.machine
    if len(machine.cpus.numa) < machine.cpus.possible:
        files = set(map(cpu_file, machine.plug_cpus(1, online=n % 4 > 0)))
        trial.story.arrivals |= files
        trial.story.offlined -= files


def plug_memory(trial, n):
    blocks = trial.node.machine.plug_memory(pick((1, 2, 4), n) * _BLOCK, online=n % 4 > 0)
    trial.story.arrivals |= set(map(block_file, blocks))
    trial.story.offlined -= set(map(block_file, blocks))


def unplug_cpu(trial, n):
    machine = trial.node.machine
    if cpu := pick(sorted(machine.cpus.online - {0}), n):
        trial.story.surprised = True
        trial.story.stay_offline.add(cpu_file(cpu))
        (machine.unplug_cpus if n % 5 > 1 else machine.offline_cpus)([cpu])


def unplug_memory(trial, n):
    size = pick((1, 2, 4), n) * _BLOCK
    if trial.node.machine.memory.total - size >= LEAST_MEMORY:
        trial.story.surprised = True
        trial.node.machine.unplug_memory(size)


def bring_online(trial, _n):
    machine = trial.node.machine
    machine.online_cpus(machine.cpus.numa.keys() - machine.cpus.online)
    machine.online_memory(set(machine.memory.offline))


def balloon(trial, n):
    memory, size = trial.node.machine.memory, pick((0, 1, 3), n) * _BLOCK
    if memory.total + memory.balloon - size >= LEAST_MEMORY:
        trial.node.machine.set_balloon(size)


def swap(trial, n):
    trial.node.machine.set_swap(pick(("0", "1Gi", "3Gi"), n))


def cap(trial, n):
    bounds = ({}, {"cpu": 2000}, {"memory": 1280 * MIB}, {"cpu": 1000, "memory": 2304 * MIB})
    trial.write_cap(UNBOUNDED | pick(bounds, n))


def garble_cap(trial, n):
    trial.story.cap_is_bad = True
    trial.node.tree.write(CAP, pick((b"", b"cpus: 1", "cpus: 0", "memory: [", "memory: 12"), n))


def add_pod(trial, n):
    requests = pick(({"memory": "96Mi"}, {"memory": "700Mi", "cpu": "1500m"}, {}, {"memory": "33Mi"}), n)
    if (name := f"job-{n % 7}") not in trial.node.pods:
        trial.node.pods.add(Pod(name, requests=requests))


def add_waiting_pods(trial, n):
    """Pods that just fail to fit, so that the next raise has one bound. Some are critical."""
    node, priority = trial.node, "system-cluster-critical" if n % 3 == 0 else ""
    for name, excess in (("cpu", 100), ("memory", 16 * MIB)):
        if f"waiting-{name}" in node.pods:
            node.pods.delete(f"waiting-{name}")
        if node.api.registered:
            bound = (pod.workload.requests for pod in node.pods if pod.node_name and pod.phase != "Failed")
            free = allocatable(node.api.node) - sum(bound, Counter())
            node.pods.add(Pod(f"waiting-{name}", spell({name: free[name] + excess}), priority_class=priority))


def _ordinary_pods(trial):
    return [pod for pod in trial.node.pods if pod.key.partition("/")[2] not in _SPECIAL]


def _container(trial, n):
    found = (each for pod in _ordinary_pods(trial) for each in pod.containers.values() if each.running)
    return pick(found, n)


def delete_pod(trial, n):
    if pod := pick(_ordinary_pods(trial), n):
        trial.node.pods.delete(pod.key)


def use_memory(trial, n):
    """Pods come to use most of what kubepods allows, short of an eviction."""
    node = trial.node
    if pod := pick((pod for pod in _ordinary_pods(trial) if pod.cgroup), n):
        room = node.cgroups.read().memory_max * pick((50, 80, 88), n) // 100
        node.pods.set_memory_use(pod.key, max(0, room - node.cgroups.used + pod.memory_use))


def exit_container(trial, n):
    if container := _container(trial, n):
        container.exit(reuse_pid=n % 5 > 0)


def start_process(trial, n):
    if container := _container(trial, n):
        child = container.exec() if n % 5 > 1 else container.fork()
        trial.story.chosen_at[child.pid] = trial.story.now


def choose_score(trial, n):
    if container := _container(trial, n):
        process = pick(container.processes, n // 7)
        container.choose_score(pick((-500, 0, 2), n // 3), process)
        trial.story.chosen_at[process.pid] = trial.story.now


def kubelet_reports(trial, _n):
    trial.node.kubelet.step()


def kubelet_lags(trial, n):
    trial.node.kubelet.watch.lag = pick((0.01, 0.04, 0.15), n)


def kubelet_stalls(trial, _n):
    trial.node.kubelet.watch.pause()


def kubelet_crosses(trial, n):
    """It reports from a copy of the Node that is a write or two old, if its watch is that late."""
    watch = trial.node.kubelet.watch
    watch.advance(max(0, watch.behind - 1 - n % 2))
    trial.node.kubelet.report()


def kubelet_restart(trial, n):
    kubelet_down(trial, n)
    if trial.node.runtime.up:
        trial.start_kubelet(report=n % 2 == 0)


def kubelet_down(trial, _n):
    trial.story.happened.add("kubelet")
    if trial.node.api.registered and f"{PREFIX}swap" in trial.node.api.annotations:
        # A hold on swap alone matches the next kubelet too, and hides its first heartbeat.
        trial.story.happened.add("heartbeat")
    trial.node.kubelet.stop()


def reboot(trial, n):
    daemons = len(trial.daemons)
    for life in trial.stage.lives:
        if not life.remote:
            trial.kill(life)
    kubelet_down(trial, n)
    trial.story.happened.add("reboot")
    if trial.story.unplug_cordon and trial.node.api.node["spec"].get("unschedulable"):
        # It becomes the operator's, who may have drained the node since.
        trial.story.cordoned |= '"owns_cordon":true' not in trial.node.api.annotations.get(FENCE, "")
    trial.doubt_shrink()
    trial.forget_checkpoints()
    trial.node.reboot(report=n % 2 == 0)
    trial.accepted, trial.wanted_daemons = None, daemons


def register(trial, _n):
    if trial.node.api.up:
        trial.node.kubelet.register()


def cordon(trial, _n):
    api = trial.node.api
    if api.registered and not api.node["spec"].get("unschedulable") and not trial.forgetful:
        ours = '"cordon":"ours"' in api.annotations.get(f"{PREFIX}state", "")
        if not ours:
            trial.story.cordoned = True
            api.patch_node(api.node_name, {"spec": {"unschedulable": True}}, agent="kubectl")


def uncordon(trial, _n):
    """An operator opens the Node, whoever closed it."""
    api = trial.node.api
    if api.registered:
        trial.story.cordoned = trial.story.unplug_cordon = False
        taints = [each for each in api.node["spec"].get("taints", ()) if each["key"] != FENCE_TAINT]
        api.patch_node(api.node_name, {"spec": {"unschedulable": None, "taints": taints}}, agent="kubectl")


def taint(trial, n):
    """Another writer's, which hotplug must keep as it rewrites the list."""
    api = trial.node.api
    if api.registered:
        theirs = {"key": "example.com/busy", "value": str(n), "effect": "PreferNoSchedule"}
        taints = [each for each in api.node["spec"].get("taints", ()) if each["key"] != theirs["key"]]
        api.patch_node(api.node_name, {"spec": {"taints": [*taints, theirs]}}, agent="kubectl")


def neighbour(trial, n):
    """It is no fault, and so goes on while the node settles."""
    trial.neighbour = trial.neighbour or Neighbour(trial.node.api, taints=n % 3 > 0)


def pause(trial, _n):
    if trial.node.api.registered:
        trial.story.happened.add("paused")
        trial.node.api.annotate(f"{PREFIX}paused", "true")


def _lose_copy(trial, which):
    """The state is on the Node and in /run. Only the loss of both at once excuses forgetting."""
    trial.story.happened.add(which)
    trial.story.forgot_writes |= {"annotations", "run"} <= trial.story.happened
    if {"annotations", "memo"} <= trial.story.happened or trial.forgetful:
        trial.forgetful, trial.accepted = True, None
        trial.story.surprised |= bool(trial.story.ceilings[2:] or trial.story.shrinking)
        trial.doubt_shrink()


def spoil_hold(trial, n):
    if trial.node.api.registered:
        _lose_copy(trial, "annotations")
        names = pick((["stale"], ["target"], ["boot-id"], ["swap"], ["stale", "target", "boot-id"]), n)
        for name in names:
            trial.node.api.annotate(PREFIX + name, pick((None, "", "capacity/cpu=x", None), n // 5))


def spoil_record(trial, n):
    name = pick(("node", "trouble", "errors"), n)
    if name == "node":
        _lose_copy(trial, "memo")
    trial.node.tree.write(f"run/hotplug/{name}.json", pick((b"", '{"version":1,"bo', "[]"), n // 3))


def hide_file(trial, n):
    """Beside the simulator's own two: whatever else a pass reads."""
    kubepods = trial.node.cgroups.kubepods
    paths = ("sys/devices/system/cpu/present", "proc/vmstat", "proc/zoneinfo", f"{kubepods}/memory.current")
    trial.story.happened.add("files")
    trial.node.tree.hide(pick(paths, n))


def spoil_reads(trial, n):
    """Of the containers' OOM scores, limits or processes."""
    name = pick(("oom_score_adj", "memory.swap.max", "memory.high", "cgroup.procs"), n)
    trial.stage.unreadable[name] = pick((errno.EIO, errno.EACCES, errno.ENOMEM), n)


def reveal_files(trial, _n):
    trial.stage.unreadable.clear()
    trial.node.tree.reveal()


def inject(name, trial, n):
    story = trial.story
    story.troubled = True
    if name.startswith(("api-", "watch-", "node-")):
        story.happened.add("api")
    trial.stage.hangs |= name.endswith(("-hangs", "-reply-lost"))
    if name.startswith(("state-", "node-")):
        _lose_copy(trial, "annotations")
    if name == "node-deleted":
        story.cordoned = story.unplug_cordon = False
    if name.startswith("run-"):
        story.happened.add("run")
        _lose_copy(trial, "memo")
        for lock in ("daemon", "machine", "containers", "request"):  # as any earlier pass has left them
            (path := trial.node.sysroot / f"run/hotplug/{lock}.lock").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.touch()
    if name.startswith("clock-"):
        story.happened.add("heartbeat")
    if name == "memory-pinned" and len(trial.node.machine.memory.numa) < 2:
        return
    trial.node.inject(name, pick((1, 2, 4, None), n) if FAULTS[name].counted else None)


def heal(trial, _n):
    trial.heal()


def sigkill(trial, n):
    """Whoever is held at a gate, or else a daemon. systemd starts it again, mostly at once."""
    if life := trial.held or pick(trial.daemons, n):
        was_daemon = life in trial.daemons
        trial.kill(life)
        trial.wanted_daemons += was_daemon and n % 4 > 0


def sigterm(trial, n):
    if life := trial.held if trial.held in trial.daemons else pick(trial.daemons, n):
        trial.terminate(life)
        trial.wanted_daemons += n % 4 > 1


def second_daemon(trial, _n):
    trial.wanted_daemons += len(trial.daemons) < 2


def run_beside(trial, _n):
    trial.command(run_once)


CHANGES = (plug_cpu, plug_cpu, plug_memory, plug_memory, unplug_cpu, unplug_memory, balloon, swap, cap)
LIFE = (
    *(add_pod, delete_pod, use_memory, use_memory, exit_container, start_process, choose_score, bring_online),
    *(kubelet_reports, kubelet_reports, kubelet_restart, kubelet_restart, cordon, heal, register, run_beside),
    *(reveal_files, accept, reboot, kubelet_crosses, uncordon, taint),
)
LATENESS = (kubelet_lags, kubelet_stalls)
TROUBLE = {
    **{name: partial(inject, name) for name in FAULTS if not name.startswith("kubelet-")},
    **{
        action.__name__: action
        for action in (
            *(kubelet_down, spoil_hold, spoil_record, spoil_reads),
            *(hide_file, garble_cap, pause, second_daemon),
        )
    },
}
ACTIONS = TROUBLE | {
    action.__name__: action
    for action in (
        *(*CHANGES, *LIFE, *LATENESS, *ENDINGS),
        *(add_waiting_pods, shrink_prepare, sigkill, sigterm, neighbour, use_swap, churn_pods),
    )
}
