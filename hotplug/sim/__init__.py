"""A generated node: sysroot, kernel, systemd, runtime, API server, scheduler and kubelet.

    with SimNode(Description(pods=(Pod("web", requests={"memory": "512Mi"}),))) as node:
        start_the_daemon(sysroot=node.sysroot)
        node.machine.plug_cpus(1)
        node.machine.plug_memory("2Gi")
        node.wait_converged()  # until observed() == expected(); differences() says what is left

node.machine  plug_/unplug_/online_/offline_ + cpus/memory, refuse_offline, shift_memory, set_balloon,
              set_swap, set_hugepages, set_disk, sync
node.hypervisor  a driver for `resize`; size, next_start, host_free_memory. With `control.serve`,
              node.hypervisors_file reaches it through the `command` driver
node.pods     add, delete, get, set_memory_use, set_ready, set_budget; container("namespace/pod/name")
              has pid, exec(), choose_score(), adjust(), exit(reuse_pid=)
node.load     move (a pod's memory in use, at a rate)
node.kubelet  step, report, prompt, stop, start, restart, register, restart_container, evicted, refused,
              preempted; watch has node (its copy), lag, pause(), advance(n), resume()
node.api      node, history, events, stored_writes, requests, condition, annotations, annotate,
              apply_pool, pools, set_policy, fail, hang, stop, start, rotate_token, expire_watches,
              silence_watches, delete_node
node.runtime  calls, updates, fail, hang, ignore_updates, stop, start
node.systemd  calls, fail, hang, stop, start, daemon_reload
node.units    journal, process (of a transient unit)
node.services pid (of a unit that `hotplug install` has started)
node.uevents  send, lose, disconnect, clients
node.devices  plug, unplug
node.plugins  start, stop, healthy, admit, pre_start, release
node.tree     read, write, hide, freeze
node.clock    jump
node          on_write, inject (a name from FAULTS), heal, reboot, wait_for, admin_kubeconfig, members

`SimNode(description, beside=node)` is another node of the same cluster, on the same host.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotplug.sim.description import (
        Container,
        Description,
        Device,
        KubeletSettings,
        Pod,
        RuntimeSettings,
        parse_description,
    )
    from hotplug.sim.faults import FAULTS
    from hotplug.sim.node import SimNode
    from hotplug.sim.oracle import Figures
    from hotplug.sim.world import Write

__all__ = [
    "FAULTS",
    "Container",
    "Description",
    "Device",
    "Figures",
    "KubeletSettings",
    "Pod",
    "RuntimeSettings",
    "SimNode",
    "Write",
    "parse_description",
]


def __getattr__(name: str) -> object:
    # On demand, so that a daemon which needs only `sim.sysroot` starts as fast, and as small, as a real one.
    if name in __all__:
        for part in ("description", "faults", "node", "oracle", "world"):
            if hasattr(module := import_module(f"{__name__}.{part}"), name):
                return getattr(module, name)
    raise AttributeError(name)
