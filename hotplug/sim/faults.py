"""Every fault by name, for `hotplug sim fault` and for random schedules. `SimNode.heal` ends them all."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hotplug.sim.kernel.cpus import CPUS
from hotplug.sim.sysroot import RUN_FAULT
from hotplug.sim.world import Write

if TYPE_CHECKING:
    from hotplug.sim.node import SimNode

_STATE = "hotplug.internal/state"
_WATCH_LAG_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Fault:
    effect: str
    inject: Callable[["SimNode", int | None], object]
    counted: bool = False
    """Whether it can be limited to a number of calls."""
    timed: bool = False
    """Whether it takes a number of seconds."""


def _restart_runtime(node: "SimNode", _: object) -> None:
    node.runtime.stop()
    node.runtime.start()


def _exit_in_mid_update(node: "SimNode", times: int | None, *, reuse_pid: bool) -> None:
    left = times or 1

    def hook(write: Write) -> None:
        nonlocal left
        pod, _, name = write.target.rpartition("/")
        with node.lock:
            if write.kind == "cri" and left and pod in node.pods and name in node.pods.get(pod).containers:
                left -= 1
                node.pods.container(write.target).exit(reuse_pid=reuse_pid)

    node.on_write(hook, until_healed=True)


def _annotate(node: "SimNode", value: str | None) -> None:
    if node.api.registered:
        node.api.annotate(_STATE, value)


def _freeze_kubepods(node: "SimNode", _: object) -> None:
    node.systemd.fail()
    node.cgroups.read()  # Waits out a write that is under way.
    for name in ("memory.max", "cpu.weight", "cpuset.cpus"):
        node.tree.freeze(f"{node.cgroups.kubepods}/{name}")


def _pin_memory(node: "SimNode", _: object) -> None:
    memory = node.machine.memory
    node.machine.refuse_offline([max(memory.numa.keys() - memory.offline)])


def _delay_watch(node: "SimNode", seconds: int | None) -> None:
    node.kubelet.watch.lag = seconds or _WATCH_LAG_SECONDS


FAULTS = {
    "runtime-down": Fault("The runtime is stopped", lambda node, _: node.runtime.stop()),
    "runtime-restart": Fault("The runtime restarts", _restart_runtime),
    "runtime-hangs": Fault("No runtime call returns", lambda node, n: node.runtime.hang(n, method=""), True),
    "status-hangs": Fault(
        "Reads of a container's status never return",
        lambda node, n: node.runtime.hang(n, method="ContainerStatus"),
        True,
    ),
    "update-hangs": Fault("Container updates never return", lambda node, n: node.runtime.hang(n), True),
    "update-fails": Fault("Container updates fail", lambda node, n: node.runtime.fail(n), True),
    "update-ignored": Fault(
        "Container updates answer OK and do nothing", lambda node, n: node.runtime.ignore_updates(n), True
    ),
    "container-exits": Fault(
        "The next container to be updated exits in mid-update",
        lambda node, n: _exit_in_mid_update(node, n, reuse_pid=False),
        True,
    ),
    "pid-reused": Fault(
        "The same, and a host process takes its PID",
        lambda node, n: _exit_in_mid_update(node, n, reuse_pid=True),
        True,
    ),
    "api-down": Fault("The API server is stopped", lambda node, _: node.api.stop()),
    "api-hangs": Fault("API requests time out", lambda node, n: node.api.hang(n), True),
    "api-reply-lost": Fault(
        "Patches take effect, and then time out",
        lambda node, n: node.api.hang(n, method="PATCH", applied=True),
        True,
    ),
    "api-401": Fault("The kubelet's credentials are rotated", lambda node, _: node.api.rotate_token()),
    "api-409": Fault("Patches conflict", lambda node, n: node.api.fail(409, n, method="PATCH"), True),
    "api-410": Fault("Watches expire", lambda node, _: node.api.expire_watches()),
    "api-429": Fault("API requests are told to retry after 1 s", lambda node, n: node.api.fail(429, n), True),
    "api-500": Fault("API requests fail", lambda node, n: node.api.fail(500, n), True),
    "watch-silent": Fault("The open watches go silent", lambda node, _: node.api.silence_watches()),
    "node-deleted": Fault("The Node is deleted", lambda node, _: node.api.delete_node()),
    "policy-removed": Fault("The hold policy is deleted", lambda node, _: node.api.set_policy("absent")),
    "state-deleted": Fault("hotplug's state annotation is deleted", lambda node, _: _annotate(node, None)),
    "state-garbled": Fault("hotplug's state annotation is garbled", lambda node, _: _annotate(node, '{"v":')),
    "events-lost": Fault("Uevents are dropped", lambda node, _: node.uevents.lose()),
    "events-overflow": Fault("The uevent socket breaks", lambda node, _: node.uevents.disconnect()),
    "sysfs-vanishes": Fault("cpu/online is missing", lambda node, _: node.tree.hide(f"{CPUS}/online")),
    "meminfo-vanishes": Fault("/proc/meminfo is missing", lambda node, _: node.tree.hide("proc/meminfo")),
    "run-full": Fault("/run has no room", lambda node, _: node.tree.write(RUN_FAULT, errno.ENOSPC)),
    "run-read-only": Fault("/run is read-only", lambda node, _: node.tree.write(RUN_FAULT, errno.EROFS)),
    "memory-pinned": Fault("The highest memory block will not go offline", _pin_memory),
    "systemd-down": Fault("systemd's socket refuses connections", lambda node, _: node.systemd.stop()),
    "systemd-fails": Fault("systemd calls fail", lambda node, n: node.systemd.fail(n), True),
    "systemd-hangs": Fault("systemd calls never return", lambda node, n: node.systemd.hang(n), True),
    "systemd-reload": Fault("systemd reapplies its units", lambda node, _: node.systemd.daemon_reload()),
    "kubepods-stuck": Fault("Nothing can change kubepods' limits", _freeze_kubepods),
    "kubelet-down": Fault("The kubelet is stopped", lambda node, _: node.kubelet.stop()),
    "kubelet-restart": Fault("The kubelet restarts", lambda node, _: node.kubelet.restart()),
    "kubelet-lags": Fault("The kubelet hears of changes to the Node late", _delay_watch, timed=True),
    "kubelet-stalls": Fault(
        "The kubelet hears of no change to the Node", lambda node, _: node.kubelet.watch.pause()
    ),
    "clock-forward": Fault("The node's clock jumps an hour on", lambda node, _: node.clock.jump(3600)),
    "clock-back": Fault("The node's clock jumps an hour back", lambda node, _: node.clock.jump(-3600)),
}
