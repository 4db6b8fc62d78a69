"""The edits to a libvirt domain's saved definition that give it room to grow. It needs no libvirt."""

import io
import math
import shlex
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from hotplug.model.idset import IdSet
from hotplug.model.preparation import Headroom, Preparation, SettingChange
from hotplug.model.quantity import KIB, MIB
from hotplug.model.resize import RefusedError
from hotplug.model.text import human_bytes
from hotplug.resize.drivers.domain_xml import Domain

_SLOTS = 16
_BLOCK = 2 * MIB
_GUEST_BLOCK = 128 * MIB
_QEMU_ADDRESS_BITS = 40
_WITHOUT_VIRTIO_MEM = ("memoryBacking/locked", "launchSecurity", "devices/interface[@type='vdpa']")
"""QEMU does not start a domain that has virtio-mem beside any of these."""


@dataclass(frozen=True, kw_only=True, slots=True)
class HostFacts:
    page_size: int
    """Of this domain's huge pages, or else 0."""
    address_bits: int | None
    has_virtio_mem: bool


def plan_room(xml: str, wanted: Headroom, host: HostFacts, *, given: int) -> tuple[Preparation, str]:
    """The changes, and the new definition. It keeps the `given` bytes that it runs with."""
    domain, editor = Domain(xml), _Editor(xml)
    if editor.root.find("os/type[@arch='x86_64']") is not None and editor.root.find("features/acpi") is None:
        raise RefusedError(f"{domain.name} has no ACPI, which hot-plug needs. Add <acpi/> to its <features>.")
    if wanted.max_cpus and wanted.max_cpus > domain.max_cpus:
        editor.raise_cpus(domain, wanted.max_cpus)
    if wanted.max_memory_bytes:
        editor.raise_memory(domain, wanted.max_memory_bytes, host, given)
    name = shlex.quote(domain.name)
    preparation = Preparation(
        changes=tuple(editor.changes),
        commands=(f"virsh shutdown {name}", f"virsh start {name}   # once it is shut off"),
        notes=tuple(editor.notes),
    )
    return preparation, ElementTree.tostring(editor.root, encoding="unicode")


class _Editor:
    def __init__(self, xml: str) -> None:
        # Other tools know their metadata by its prefix, which ElementTree would otherwise make up anew.
        for _, (prefix, uri) in ElementTree.iterparse(io.StringIO(xml), events=["start-ns"]):
            if prefix and not (prefix.startswith("ns") and prefix[2:].isdecimal()):
                ElementTree.register_namespace(prefix, uri)
        self.root = ElementTree.fromstring(xml)
        self.changes: list[SettingChange] = []
        self.notes: list[str] = []

    def raise_cpus(self, domain: Domain, count: int) -> None:
        if (topology := self.root.find("cpu/topology")) is not None:
            in_socket = math.prod(int(topology.get(e, 1)) for e in ("dies", "clusters", "cores", "threads"))
            sockets = -(-count // in_socket)
            self._note("<topology sockets>", topology.get("sockets"), sockets)
            topology.set("sockets", str(sockets))
            count = sockets * in_socket
        vcpu = self._element("vcpu")
        self._note("<vcpu>", domain.max_cpus, f"{count}, of which {domain.size().cpus} at the start")
        vcpu.text = str(count)
        vcpu.set("current", str(domain.size().cpus))
        if (each_cpu := self.root.find("vcpus")) is not None:
            for cpu in range(domain.max_cpus, count):
                SubElement(each_cpu, "vcpu", id=str(cpu), enabled="no", hotpluggable="yes")
        if cells := self.root.findall("cpu/numa/cell[@cpus]"):
            before = cells[-1].attrib["cpus"]
            after = str(IdSet.parse(before) | IdSet.of(range(domain.max_cpus, count)))
            self._note(f"<cell id='{cells[-1].get('id')}' cpus>", before, after)
            cells[-1].set("cpus", after)

    def raise_memory(self, domain: Domain, most: int, host: HostFacts, given: int) -> None:
        block = math.lcm(host.page_size or _BLOCK, *(each.amount("block") for each in domain.virtio_mem))
        whole, has_cell = self._amount("memory"), self.root.find("cpu/numa/cell") is not None
        unballooned = self._amount("currentMemory") or whole
        if not has_cell:
            whole = min(_round_up(max(unballooned, given), max(block, _GUEST_BLOCK)), whole)
        with_virtio_mem = host.has_virtio_mem and all(self.root.find(e) is None for e in _WITHOUT_VIRTIO_MEM)
        if most <= (whole if with_virtio_mem or not has_cell else domain.max_memory):
            return
        self._check_address_space(domain, most, host)
        if not has_cell:
            self._add_cell(whole)
        elif unballooned < domain.size("requested").memory_bytes:
            self._note("<currentMemory>", human_bytes(unballooned), None)
        for each in self.root.findall("currentMemory"):  # or the balloon would hold what is added
            self.root.remove(each)
        total = whole + _round_up(most - whole, block)
        if with_virtio_mem:
            self._grow_virtio_mem(total - whole, block)
        else:
            self.notes.append(
                "It cannot have virtio-mem, so it will grow by DIMMs, each of which takes a slot."
            )
        self._set_amount("memory", total if with_virtio_mem else whole)
        if total > (before := self._amount("maxMemory")):
            self._note("<maxMemory>", human_bytes(before) if before else None, human_bytes(total))
            self._set_amount("maxMemory", total)
        limit, taken = self._element("maxMemory"), len(self.root.findall("devices/memory"))
        if int(limit.get("slots", 0)) <= taken:
            self._note("<maxMemory slots>", limit.get("slots"), taken + _SLOTS)
            limit.set("slots", str(taken + _SLOTS))

    def _check_address_space(self, domain: Domain, most: int, host: HostFacts) -> None:
        given = self.root.find("cpu/maxphysaddr[@bits]")
        bits = min(host.address_bits or _QEMU_ADDRESS_BITS, _QEMU_ADDRESS_BITS)
        if given is not None:
            bits = int(given.attrib["bits"])
        elif self.root.find("cpu/maxphysaddr[@mode='passthrough']") is not None:
            bits = host.address_bits or bits
        if most > (limit := 1 << (bits - 1)):  # devices need the other half
            raise RefusedError(
                f"{domain.name} might not start with room for over {human_bytes(limit)}, as its CPU has "
                f"{bits} address bits. Ask for less, or give it more with <maxphysaddr>."
            )

    def _add_cell(self, size: int) -> None:
        cpus = f"0-{int(self.root.findtext('vcpu', '1')) - 1}"
        if size != self._amount("memory"):
            self._note(
                "<memory>, less what the balloon held", human_bytes(self._amount("memory")), human_bytes(size)
            )
        self._note("<cell id='0'>", None, f"CPUs {cpus} and {human_bytes(size)}")
        SubElement(self._element("cpu/numa"), "cell", id="0", cpus=cpus, memory=str(size // KIB), unit="KiB")

    def _grow_virtio_mem(self, more: int, block: int) -> None:
        target = self.root.find("devices/memory[@model='virtio-mem']/target")
        if target is None:
            target = SubElement(SubElement(self._element("devices"), "memory", model="virtio-mem"), "target")
            SubElement(target, "node").text = "0"
            for name, amount in (("size", 0), ("block", block), ("requested", 0)):
                SubElement(target, name, unit="KiB").text = str(amount // KIB)
            self.notes.append("The guest needs Linux 5.8 or later, with its virtio_mem driver.")
        before = int(target.findtext("size", "0")) * KIB
        after = before + more
        self._note("virtio-mem's <size>", human_bytes(before) if before else None, human_bytes(after))
        self._element("size", target).text = str(after // KIB)

    def _element(self, path: str, parent: Element | None = None) -> Element:
        """It is made if it is missing."""
        element = self.root if parent is None else parent
        for name in path.split("/"):
            found = element.find(name)
            element = SubElement(element, name) if found is None else found
        return element

    def _amount(self, name: str) -> int:
        return int(self.root.findtext(name, "0")) * KIB

    def _set_amount(self, name: str, amount: int) -> None:
        element = self._element(name)
        element.text = str(amount // KIB)
        element.set("unit", "KiB")

    def _note(self, setting: str, before: object, after: object) -> None:
        self.changes.append(SettingChange(setting, *(None if e is None else str(e) for e in (before, after))))


def _round_up(amount: int, step: int) -> int:
    return -(-amount // step) * step
