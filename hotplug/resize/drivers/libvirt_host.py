"""What a libvirt connection says of its host. It imports no libvirt."""

from collections import Counter
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from hotplug.model.quantity import KIB
from hotplug.model.text import human_bytes
from hotplug.resize.config import LibvirtEntry
from hotplug.resize.drivers.domain_room import HostFacts
from hotplug.resize.drivers.domain_xml import Domain
from hotplug.resize.drivers.host_memory import Spare, spare_memory

_ALL_CELLS, _ACTIVE_DOMAINS = -1, 1


class Host:
    def __init__(self, connection: Any, error: type[Exception]) -> None:
        """`error` is what the connection raises."""
        self._connection, self._error = connection, error
        self._capabilities = ElementTree.fromstring(connection.getCapabilities())
        self._cells = self._capabilities.findall("host/topology/cells/cell")
        self._pools: Counter[int] = Counter()
        """The bytes that are set aside for huge pages, by the size of a page."""
        for cell in self._cells:
            for pages in cell.findall("pages")[1:]:  # the first are the ordinary ones
                size = int(pages.attrib["size"]) * KIB
                self._pools[size] += size * int(pages.text or 0)

    def page_size(self, domain: Domain) -> int:
        """Of the domain's huge pages, or else 0. libvirt does not tell the default, so it is the pool's."""
        if domain.huge_page_size is None:
            return 0
        return domain.huge_page_size or min(+self._pools or self._pools, default=0)

    def facts_for(self, domain: Domain) -> HostFacts:
        bits = self._capabilities.find("host/cpu/maxphysaddr[@bits]")
        recent = self._connection.getLibVersion() >= 8_000_000 and self._connection.getVersion() >= 7_000_000
        return HostFacts(
            page_size=self.page_size(domain),
            address_bits=None if bits is None else int(bits.attrib["bits"]),
            has_virtio_mem=recent and domain.arch == "x86_64",
        )

    def spare_memory(self, entry: LibvirtEntry, domain: Domain) -> Spare:
        if size := self.page_size(domain):
            cells = (int(cell.attrib["id"]) for cell in self._cells)
            free = sum(self._connection.getFreePages([size // KIB], n, 1)[n][size // KIB] for n in cells)
            return Spare(free * size, f"That is what is free in its pool of {human_bytes(size)} huge pages.")
        stats, promised = self._connection.getMemoryStats(_ALL_CELLS), 0
        for each in self._connection.listAllDomains(_ACTIVE_DOMAINS):
            with suppress(self._error):  # it has just stopped
                other = Domain(each.XMLDesc(0))
                if other.huge_page_size is None:
                    promised += max(other.size().memory_bytes, other.size("requested").memory_bytes)
        unused = sum(stats.get(name, 0) for name in ("free", "buffers", "cached")) * KIB
        total = stats["total"] * KIB - self._pools.total()
        return spare_memory(entry, total=total, promised=promised, unused=unused)
