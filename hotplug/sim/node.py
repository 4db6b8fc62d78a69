"""The parts, put together."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from hotplug.model.documents import nearest
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.quantity import parse_whole
from hotplug.model.text import some
from hotplug.sim import oracle
from hotplug.sim.api.server import ADMIN_KUBECONFIG, KUBECONFIG, ApiServer
from hotplug.sim.containers import Host
from hotplug.sim.description import Description
from hotplug.sim.devices import Devices
from hotplug.sim.faults import FAULTS
from hotplug.sim.hypervisor import CONFIG, Hypervisor
from hotplug.sim.kernel.cgroups import Cgroups
from hotplug.sim.kernel.machine import Machine
from hotplug.sim.kernel.processes import Processes
from hotplug.sim.kernel.uevents import Uevents
from hotplug.sim.kernel.watcher import Watcher
from hotplug.sim.kubelet.devices import DeviceManager
from hotplug.sim.kubelet.kubelet import Kubelet
from hotplug.sim.load import Load
from hotplug.sim.plugins import Plugins
from hotplug.sim.pods import Pods
from hotplug.sim.runtime import Runtime
from hotplug.sim.services import Services
from hotplug.sim.sysroot import RUN_FAULT
from hotplug.sim.systemd import Systemd
from hotplug.sim.tree import Tree
from hotplug.sim.units import Units
from hotplug.sim.world import Clock, World, Write

T = TypeVar("T")
Hook = Callable[[Write], object]


class SimNode:
    """Runs from `__enter__` to `__exit__`, and then leaves nothing behind."""

    tree: Tree
    world: World
    pods: Pods
    hypervisor: Hypervisor
    clock: Clock
    uevents: Uevents
    systemd: Systemd
    runtime: Runtime
    api: ApiServer
    kubelet: Kubelet

    def __init__(self, description: Description | None = None, *, beside: "SimNode | None" = None) -> None:
        """With `beside`, it joins that node's cluster and host."""
        self.description = description or Description()
        self._beside = beside
        self.members: list[SimNode] = beside.members if beside else []
        """Every node of its cluster."""
        self._stack = contextlib.ExitStack()
        self._fault_hooks: list[Hook] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            try:
                self._build(stack)
            except OSError as error:
                cure = "Describe a smaller node, or set TMPDIR to a folder with room."
                raise HotplugError(f"cannot build the simulated node: {error.strerror}. {cure}") from error
            self._stack = stack.pop_all()
        self.members.append(self)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        errors = list(self.world.errors)
        self._stack.close()
        if errors and kind is None:
            raise errors[0]

    @property
    def access(self) -> tuple[str, ...]:
        """The flags for a command that resizes."""
        return "--kubeconfig", str(self.admin_kubeconfig), "--hypervisors", str(self.hypervisors_file)

    @property
    def host_free_memory(self) -> int | None:
        if (total := self.description.host_bytes) is None:
            return None
        return total - sum(each.hypervisor.size.memory_bytes for each in self.members)

    def expected(self) -> oracle.Figures:
        """What a kubelet freshly started on this machine, with its pods recreated, would produce."""
        with self.lock:
            return oracle.expected(self.kubelet, self.processes)

    def observed(self) -> oracle.Figures:
        with self.lock:
            return oracle.observed(self.api, self.cgroups, self.kubelet, self.processes)

    def differences(self) -> list[str]:
        """One line for each figure that is not as expected."""
        with self.lock:
            wanted = self.expected()
            return list(oracle.differences(self.observed(), wanted))

    def wait_for(self, condition: Callable[[], T | None], timeout: float = 10) -> T:
        """The first true value of `condition`. Raises TimeoutError."""
        deadline = time.monotonic() + timeout
        while True:
            began = time.monotonic()
            if value := condition():
                return value
            if self.world.errors:
                raise self.world.errors[0]
            if began > deadline:
                left = some(self.differences(), 8) or "none"
                raise TimeoutError(
                    f"still waiting after {timeout:g} s. Differences from a fresh kubelet: {left}"
                )
            time.sleep(max(0.005, 2 * (time.monotonic() - began)))  # Leave the lock to the servers.

    def wait_converged(self, timeout: float = 10) -> None:
        self.wait_for(lambda: not self.differences(), timeout)

    def on_write(self, hook: Hook, *, until_healed: bool = False) -> None:
        """Call `hook` for each write from outside. What it raises is raised again as the node closes."""
        with self.lock:
            self.processes.watch_scores()
            self.world.hooks.append(hook)
            if until_healed:
                self._fault_hooks.append(hook)

    def inject(self, fault: str, amount: int | None = None) -> None:
        """`amount` is in calls for a fault that is counted, and in seconds for one that is timed."""
        if fault not in FAULTS:
            raise InputError(f'there is no fault "{fault}". {nearest(fault, FAULTS)}')
        with self.lock:
            FAULTS[fault].inject(self, amount)

    def heal(self) -> None:
        """End every fault, restore the description's policy, and let the kubelet catch up."""
        with self.lock:
            while self._fault_hooks:
                self.world.hooks.remove(self._fault_hooks.pop())
            self.tree.reveal()
            self.tree.thaw()
            self.tree.remove(RUN_FAULT)
            self.uevents.lose(False)
            for server in (self.systemd, self.runtime, self.api):
                server.heal()
            if self.api.policy.state != self.description.policy:
                self.api.set_policy(self.description.policy)
            self.kubelet.watch.lag = self.description.kubelet.watch_lag
            self.kubelet.watch.resume()
            self.kubelet.start()
            self.kubelet.register()
            self.kubelet.step()

    def reboot(self, *, report: bool = True) -> None:
        """A new boot ID, the parts that a boot brings online, an empty /run/hotplug, and new containers."""
        with self.lock:
            self.kubelet.stop()
            for pod in self.kubelet.pods.values():
                self.kubelet.runner.stop(pod)
            while self.processes.bystanders:
                self.processes.end(self.processes.bystanders.pop())
            self.tree.remove("run/hotplug")
            self.uevents.disconnect()
            self.clock.reboot()
            self.machine.sync()
            self.machine.boot()
            self.kubelet.start(report=report)

    def _build(self, stack: contextlib.ExitStack) -> None:
        description, beside = self.description, self._beside
        blocks = parse_whole(description.memory) // parse_whole(description.block_size)
        self.tree = Tree(room=4096 * (3 * blocks + 16 * description.container_count))
        stack.callback(self.tree.close)
        self.sysroot = self.tree.root
        self.kubeconfig, self.admin_kubeconfig = self.sysroot / KUBECONFIG, self.sysroot / ADMIN_KUBECONFIG
        world = self.world = World(self.tree, beside.world if beside else None)
        self.lock, self.clock = world.lock, world.clock
        self.clock.advance(-6)  # The first kubelet's start brings it level with the real clock.
        watcher = stack.enter_context(contextlib.closing(Watcher(world)))
        self.uevents = stack.enter_context(contextlib.closing(Uevents(self.tree)))
        self.machine = Machine(world, watcher, self.uevents, description)
        self.hypervisor = Hypervisor(world, self.machine, description)
        self.hypervisors_file = self.sysroot / CONFIG
        self.processes = Processes(world, watcher)
        self.processes.start(["/usr/lib/systemd/systemd"], "init.scope", 0, pid=1)
        self.cgroups = Cgroups(world, watcher, self.machine, description.kubelet)
        host = Host(
            world,
            self.processes,
            description.runtime,
            self.cgroups.systemd,
            description.page_size,
            watcher,
            description.swap_peak,
        )
        self.runtime = Runtime(host)
        self.systemd = Systemd(world, self.cgroups, self.runtime.running)
        self.api = ApiServer(world, description, beside.api.etcd if beside else None)
        for server in (self.systemd, self.runtime, self.api):
            stack.callback(server.close)
            server.start()
        self.kubelet = Kubelet(
            description,
            host=host,
            machine=self.machine,
            cgroups=self.cgroups,
            systemd=self.systemd,
            runtime=self.runtime,
            api=self.api,
        )
        stack.callback(self.kubelet.close)
        self.pods = Pods(self.api, self.kubelet, beside.pods if beside else None)
        self.load = stack.enter_context(contextlib.closing(Load(world, self.pods)))
        self.units = stack.enter_context(contextlib.closing(Units(world, self.systemd, self.kubelet)))
        self.services = stack.enter_context(contextlib.closing(Services(world, self.systemd)))
        self.devices, self.plugins = Devices(world, self.uevents), Plugins(self.api)
        stack.callback(self.plugins.stop)
        DeviceManager(world, self.kubelet, self.plugins).attach()
        self.kubelet.start()
        for device in description.devices:
            self.devices.plug(device)
        for pod in description.pods:
            self.pods.add(pod)
        if period := description.kubelet.status_period:
            closing = threading.Event()
            stack.callback(world.spawn(self._tick, closing, period).join)
            stack.callback(closing.set)

    def _tick(self, closing: threading.Event, period: float) -> None:
        while not closing.wait(period):
            self.kubelet.step()
