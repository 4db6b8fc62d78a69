"""sys/devices/system/memory, the huge page pools, and the memory files in proc."""

from collections import Counter
from collections.abc import Iterable

from hotplug.model.quantity import parse_whole
from hotplug.sim.checks import HUGEPAGE_SIZES
from hotplug.sim.description import Description
from hotplug.sim.kernel.cpus import NODES
from hotplug.sim.tree import Tree

BLOCKS = "sys/devices/system/memory"
_KEPT_BY_THE_KERNEL = 146_993_152  # As on a real 2 GiB guest.


class Memory:
    def __init__(self, tree: Tree, description: Description) -> None:
        self._tree = tree
        self.page_size = description.page_size
        self.block_size = parse_whole(description.block_size)
        self.numa: dict[int, int] = {}
        """The NUMA node of each block that is present."""
        self.offline: set[int] = set()
        self.online_blocks: Counter[int] = Counter()
        self.swap = self.whole_pages(parse_whole(description.swap))
        self.hugepages = dict.fromkeys(HUGEPAGE_SIZES, 0) | description.hugepages
        self.shift = 0
        self.inflated = self.deflated = 0
        boot_node = parse_whole(description.memory) // description.numa_nodes
        self._kept = self.whole_pages(min(_KEPT_BY_THE_KERNEL, boot_node // 8))
        self._generation = 0
        tree.write(f"{BLOCKS}/block_size_bytes", f"{self.block_size:x}")
        tree.write(f"{BLOCKS}/auto_online_blocks", "online" if description.auto_online else "offline")
        tree.write("sys/bus/virtio/drivers/virtio_balloon/virtio3/features", "11" + "0" * 62)
        for name in ("meminfo", "zoneinfo", "vmstat"):
            tree.link(f"proc/{name}", f"../.sysroot/memory/{name}")

    @property
    def total(self) -> int:
        """MemTotal."""
        return self.online_blocks.total() * self.block_size - self._withheld

    @property
    def balloon(self) -> int:
        return self.inflated - self.deflated

    @property
    def _withheld(self) -> int:
        return self._kept + self.balloon - self.shift

    def node_total(self, numa: int) -> int:
        return max(0, self.online_blocks[numa] * self.block_size - (0 if numa else self._withheld))

    def whole_pages(self, count: int) -> int:
        return count // self.page_size * self.page_size

    def add(self, block: int, numa: int, *, online: bool, movable: bool = False) -> None:
        self.numa[block] = numa
        if online:
            self.online_blocks[numa] += 1
        else:
            self.offline.add(block)
        files = {"state": "online" if online else "offline", "valid_zones": _zones(block, online, movable)}
        self._tree.add(f"{BLOCKS}/memory{block}", files)
        self._tree.link(f"{NODES}/node{numa}/memory{block}", f"../../memory/memory{block}")

    def remove(self, block: int) -> None:
        self.offline.remove(block)
        self._tree.remove(f"{NODES}/node{self.numa.pop(block)}/memory{block}")
        self._tree.remove(f"{BLOCKS}/memory{block}")

    def switch(
        self, blocks: Iterable[int], online: bool, *, movable: bool = False, written: bool = False
    ) -> list[int]:
        """Returns those that changed. `written`: their `state` files already say so."""
        changed = [block for block in blocks if (block in self.offline) == online]
        for block in changed:
            self.offline ^= {block}
            self.online_blocks[self.numa[block]] += 1 if online else -1
            self._tree.write(f"{BLOCKS}/memory{block}/valid_zones", _zones(block, online, movable))
            if not written:
                self._tree.write(f"{BLOCKS}/memory{block}/state", "online" if online else "offline")
        return changed

    def publish(self, numa_nodes: Iterable[int]) -> None:
        zones = []
        for numa in numa_nodes:
            present, total = self.online_blocks[numa] * self.block_size, self.node_total(numa)
            pages = {"spanned": present, "present": present, "managed": total}
            zones.append(f"Node {numa}, zone   Normal")
            zones += [f"        {name}  {size // self.page_size}" for name, size in pages.items()]
            self._tree.write(f"{NODES}/node{numa}/meminfo", f"Node {numa} MemTotal: {total >> 10:>14} kB")
        counters = {"pswpin": 0, "pswpout": 0, "balloon_inflate": self.inflated}
        counters["balloon_deflate"] = self.deflated
        # One rename changes all three files, so that they never disagree.
        self._generation ^= 1
        folder = f"memory.{self._generation}"
        self._tree.write(f".sysroot/{folder}/meminfo", self._meminfo())
        self._tree.write(f".sysroot/{folder}/zoneinfo", "\n".join(zones))
        vmstat = "\n".join(f"{name} {size // self.page_size}" for name, size in counters.items())
        self._tree.write(f".sysroot/{folder}/vmstat", vmstat)
        self._tree.link(".sysroot/memory", folder)

    def publish_hugepages(self, numa_nodes: Iterable[int]) -> None:
        """The pools live on NUMA node 0."""
        for size, count in self.hugepages.items():
            file = f"hugepages/hugepages-{parse_whole(size) >> 10}kB/nr_hugepages"
            for numa in numa_nodes:
                self._tree.write(f"{NODES}/node{numa}/{file}", 0 if numa else count)
            self._tree.write(f"sys/kernel/mm/{file}", count)

    def _meminfo(self) -> str:
        sizes = {"MemTotal": self.total, "MemFree": self.total // 2, "MemAvailable": self.total // 2}
        sizes |= dict.fromkeys(("Buffers", "Cached", "Active", "Inactive", "Shmem", "SReclaimable"), 0)
        sizes |= {"SwapTotal": self.swap, "SwapFree": self.swap}
        return "\n".join(f"{name + ':':<16}{size >> 10:>8} kB" for name, size in sizes.items())


def _zones(block: int, online: bool, movable: bool) -> str:
    if not online:
        return "Normal Movable"
    return "none" if block == 0 else "Movable" if movable else "Normal"
