"""The hardware as a hypervisor changes it, and the kernel's part in onlining it."""

import re
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from hotplug.model.errors import InputError
from hotplug.model.idset import IdSet
from hotplug.model.quantity import parse_whole
from hotplug.model.text import counted, human_bytes
from hotplug.sim import checks
from hotplug.sim.checks import Amount
from hotplug.sim.description import Description
from hotplug.sim.kernel.cpus import CPUS, NODES, Cpus
from hotplug.sim.kernel.memory import BLOCKS, Memory
from hotplug.sim.kernel.slots import Slots
from hotplug.sim.kernel.uevents import Uevents
from hotplug.sim.kernel.watcher import Watcher
from hotplug.sim.world import World

_WATCHED_BOOT_BLOCKS = 2048  # inotify watches are scarce, and memory is taken from the top.


class Machine:
    """Where a method takes `online=None`, the description's `auto_online` decides."""

    def __init__(self, world: World, watcher: Watcher, uevents: Uevents, description: Description) -> None:
        self._lock, self._tree = world.lock, world.tree
        self._watcher, self._uevents = watcher, uevents
        self._auto_online = description.auto_online
        self.uuid = str(uuid.uuid4())
        self.sync = watcher.sync
        self.on_cpus: Callable[[], object] = lambda: None
        self.numa_nodes = list(range(description.numa_nodes))
        self.cpus = Cpus(self._tree, description.max_cpus)
        self.memory = Memory(self._tree, description)
        self.slots = Slots(self._tree, parse_whole(description.memory))
        for cpu in range(description.cpus):
            self._add_cpu(cpu, cpu * description.numa_nodes // description.cpus)
        count = self._boot_blocks = checks.blocks(description.memory, self.memory.block_size)
        for block in range(count):
            self.memory.add(block, block * description.numa_nodes // count, online=True)
            if block and block >= count - _WATCHED_BOOT_BLOCKS:
                self._watch_block(block)
        self._tree.write(".sysroot/page-size", description.page_size)
        self._tree.write("proc/sys/kernel/hostname", description.name)
        self.set_disk(description.disk)
        self.memory.publish_hugepages(self.numa_nodes)
        self.boot()

    def boot(self) -> None:
        self.boot_id = str(uuid.uuid4())
        self._tree.write("proc/sys/kernel/random/boot_id", self.boot_id)
        self.cpus.switch(list(self.cpus.numa), True)
        if self._auto_online:
            self.memory.switch(list(self.memory.offline), True)
        else:
            plugged = {block for block in self.memory.numa if block >= self._boot_blocks}
            self.memory.switch(plugged, False)
            self.memory.switch(
                (self.memory.offline - plugged) | (plugged & self._onlined_by_tmpfiles()), True
            )
            for block in self.memory.offline:
                self._watch_block(block)
        self.memory.inflated = self.memory.deflated = 0
        self._publish()

    def check_plug(self, cpus: int = 0, memory: Amount = "") -> None:
        if cpus > (room := self.cpus.possible - len(self.cpus.numa)):
            raise InputError(f"there is room for {counted(room, 'more CPU')}. Raise maxCpus.")
        if memory and len(self.memory.numa) + self._blocks(memory) > checks.MAX_BLOCKS:
            raise InputError(f"memory: a simulated node holds {checks.MAX_BLOCKS} blocks. Plug less.")

    def check_unplug(self, cpus: int = 0, memory: Amount = "") -> None:
        _highest(self.cpus.numa, cpus, "CPU")
        if memory:
            blocks = _highest(self.memory.numa, self._blocks(memory), "memory block")
            self._leave_memory(len(set(blocks) - self.memory.offline) * self.memory.block_size)

    def plug_cpus(self, count: int = 1, *, numa: int = 0, online: bool | None = None) -> list[int]:
        with self._lock:
            free = [cpu for cpu in range(self.cpus.possible) if cpu not in self.cpus.numa]
            self.check_plug(cpus=count)
            self._add_numa_node(numa)
            for cpu in free[:count]:
                self._add_cpu(cpu, numa)
            self.cpus.publish()
            self._tell("add", "cpu", free[:count])
            if self._auto_online if online is None else online:
                self.online_cpus(free[:count])
            return free[:count]

    def unplug_cpus(self, which: int | Iterable[int] = 1) -> list[int]:
        """`which` is a list of CPUs, or how many of the highest."""
        with self._lock:
            cpus = _highest(self.cpus.numa, which, "CPU") if isinstance(which, int) else list(which)
            self.offline_cpus(cpus)
            for cpu in cpus:
                self.cpus.remove(cpu)
            self.cpus.publish()
            self._tell("remove", "cpu", cpus)
            return cpus

    def online_cpus(self, cpus: Iterable[int]) -> None:
        self._switch_cpus(cpus, True)

    def offline_cpus(self, cpus: Iterable[int]) -> None:
        self._switch_cpus(cpus, False)

    def plug_memory(
        self,
        size: Amount,
        *,
        numa: int = 0,
        online: bool | None = None,
        movable: bool = True,
        virtio_mem: bool = False,
    ) -> list[int]:
        online = self._auto_online if online is None else online
        with self._lock:
            count = self._blocks(size)
            self.check_plug(memory=size)
            self._add_numa_node(numa)
            first = max(self.memory.numa) + 1
            blocks = list(range(first, first + count))
            for block in blocks:
                self.memory.add(block, numa, online=online, movable=movable)
                if not online or block >= first + count - _WATCHED_BOOT_BLOCKS:
                    self._watch_block(block)
            if virtio_mem:
                self.slots.add_virtio_mem()
            else:
                self.slots.add_dimm(blocks)
            self._publish()
            self._tell("add", "memory", blocks)
            self._tell("online", "memory", blocks if online else ())
            return blocks

    def unplug_memory(self, which: Amount | Iterable[int]) -> list[int]:
        """`which` is a list of blocks, or a size to take from the top."""
        with self._lock:
            if isinstance(which, Amount):
                which = _highest(self.memory.numa, self._blocks(which), "memory block")
            blocks = list(which)
            self.offline_memory(blocks)
            for block in blocks:
                self.slots.remove(block)
                self.memory.remove(block)
            self._tell("remove", "memory", blocks)
            return blocks

    def online_memory(self, blocks: Iterable[int], *, movable: bool = False) -> None:
        self._switch_memory(blocks, True, movable=movable)

    def offline_memory(self, blocks: Iterable[int]) -> None:
        self._switch_memory(blocks, False)

    def refuse_offline(self, blocks: Iterable[int]) -> None:
        """Writes to these blocks' `state` fail until the node is healed."""
        with self._lock:
            for block in blocks:
                self._tree.freeze(f"{BLOCKS}/memory{block}/state")

    def shift_memory(self, change: int) -> None:
        """Move MemTotal by some bytes with no event, as virtio-mem does within a block."""
        with self._lock:
            self._leave_memory(-change)
            self.memory.shift += self.memory.whole_pages(change)
            self.memory.publish(self.numa_nodes)

    def set_balloon(self, size: Amount) -> None:
        with self._lock:
            change = self.memory.whole_pages(parse_whole(size)) - self.memory.balloon
            self._leave_memory(change)
            self.memory.inflated += max(change, 0)
            self.memory.deflated += max(-change, 0)
            self.memory.publish(self.numa_nodes)

    def set_swap(self, size: Amount) -> None:
        with self._lock:
            self.memory.swap = self.memory.whole_pages(parse_whole(size))
            self.memory.publish(self.numa_nodes)

    def set_hugepages(self, size: str, count: int) -> None:
        with self._lock:
            try:
                checks.hugepages({size: count}, self.memory.total)
            except ValueError as error:
                raise InputError(f"{str(error).rstrip('.')}.") from None
            self.memory.hugepages[size] = count
            self.memory.publish_hugepages(self.numa_nodes)

    def set_disk(self, size: Amount) -> None:
        self.disk = parse_whole(size)
        self._tree.write(".sysroot/filesystem-size", self.disk)

    def _onlined_by_tmpfiles(self) -> set[int]:
        """As systemd-tmpfiles does at boot, by its `w` lines."""
        root, blocks = self._tree.root, set()
        for file in root.glob("etc/tmpfiles.d/*.conf"):
            for pattern in re.findall(r"^w\S* /(\S+)(?: -){4} online\w*$", file.read_text(), re.MULTILINE):
                for path in _glob_as_systemd(root, pattern):
                    if found := re.search(r"/memory(\d+)/state$", str(path.resolve())):
                        blocks.add(int(found[1]))
        return blocks

    def _switch_cpus(self, cpus: Iterable[int], online: bool, *, written: bool = False) -> None:
        with self._lock:
            if not written:
                self.sync()
            changed = self.cpus.switch(_known(cpus, self.cpus.numa, "CPU"), online, written=written)
            self._publish()
            self.on_cpus()
            self._tell("online" if online else "offline", "cpu", changed)

    def _switch_memory(
        self, blocks: Iterable[int], online: bool, *, movable: bool = False, written: bool = False
    ) -> None:
        with self._lock:
            if not written:
                self.sync()
            blocks = _known(blocks, self.memory.numa, "memory block")
            if not online:
                self._leave_memory(len(set(blocks) - self.memory.offline) * self.memory.block_size)
            changed = self.memory.switch(blocks, online, movable=movable, written=written)
            self._publish()
            self._tell("online" if online else "offline", "memory", changed)

    def _add_cpu(self, cpu: int, numa: int) -> None:
        self.cpus.add(cpu, numa)
        if cpu:
            self._watcher.watch(f"{CPUS}/cpu{cpu}", partial(self._cpu_written, cpu))

    def _cpu_written(self, cpu: int, name: str, text: str) -> None:
        if name == "online" and text in ("0", "1"):
            self._switch_cpus([cpu], text == "1", written=True)
        elif name == "online":
            self._tree.write(f"{CPUS}/cpu{cpu}/online", int(cpu in self.cpus.online))

    def _watch_block(self, block: int) -> None:
        self._watcher.watch(f"{BLOCKS}/memory{block}", partial(self._block_written, block))

    def _block_written(self, block: int, name: str, text: str) -> None:
        if name != "state":
            return
        spare = self.memory.total > self.memory.block_size
        if text in ("online", "online_kernel", "online_movable") or (text == "offline" and spare):
            self._switch_memory([block], text != "offline", movable=text == "online_movable", written=True)
        state = "offline" if block in self.memory.offline else "online"
        if text != state:  # Replacing it needlessly could undo the writer's next write.
            self._tree.write(f"{BLOCKS}/memory{block}/state", state)

    def _add_numa_node(self, numa: int) -> None:
        if not 0 <= numa < checks.MAX_NUMA_NODES:
            raise InputError(f"there can be no NUMA node {numa}. Give 0 to {checks.MAX_NUMA_NODES - 1}.")
        if numa not in self.numa_nodes:
            self.numa_nodes = sorted([*self.numa_nodes, numa])
            self.memory.publish_hugepages(self.numa_nodes)
            self._publish()
            self._tell("add", "node", [numa])

    def _blocks(self, size: Amount) -> int:
        try:
            return checks.blocks(size, self.memory.block_size)
        except ValueError as error:
            raise InputError(f"memory: {error}") from None

    def _leave_memory(self, loss: int) -> None:
        if loss >= self.memory.total:
            raise InputError(f"the node has only {human_bytes(self.memory.total)} of memory. Take less.")

    def _publish(self) -> None:
        self.memory.publish(self.numa_nodes)
        cpus: dict[int, list[int]] = {numa: [] for numa in self.numa_nodes}
        for cpu in self.cpus.online:
            cpus[self.cpus.numa[cpu]].append(cpu)
        for numa, members in cpus.items():
            self._tree.write(f"{NODES}/node{numa}/cpulist", IdSet.of(members))
        self._tree.write(f"{NODES}/has_cpu", IdSet.of(numa for numa in cpus if cpus[numa]))
        self._tree.write(f"{NODES}/has_memory", IdSet.of(+self.memory.online_blocks))
        self._tree.write(f"{NODES}/online", IdSet.of(self.numa_nodes))

    def _tell(self, action: str, kind: str, numbers: Iterable[int]) -> None:
        self._uevents.send_all(f"{action} {kind} /devices/system/{kind}/{kind}{n}" for n in numbers)


def _highest(present: dict[int, int], count: int, noun: str) -> list[int]:
    if count >= len(present):
        raise InputError(f"the node has {counted(len(present), noun)}, and one must stay. Unplug less.")
    return sorted(present)[len(present) - count :]


def _known(numbers: Iterable[int], present: dict[int, int], noun: str) -> list[int]:
    numbers = list(dict.fromkeys(numbers))
    for number in numbers:
        if number == 0 or number not in present:
            raise InputError(f"{noun} {number} {'is not present' if number else 'is always online'}.")
    return numbers


def _glob_as_systemd(root: Path, pattern: str) -> list[Path]:
    """It goes through a link by name, but lists no folder that is itself a link."""
    paths = [root]
    for part in pattern.split("/"):
        if "*" in part:
            paths = [found for path in paths if not path.is_symlink() for found in path.glob(part)]
        else:
            paths = [path / part for path in paths if (path / part).exists()]
    return paths
