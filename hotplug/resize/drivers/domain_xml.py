"""What a libvirt domain's XML says of its size. It needs no libvirt."""

import copy
import math
import secrets
import shlex
from dataclasses import dataclass
from xml.etree import ElementTree

from hotplug.model.quantity import KIB, MIB
from hotplug.model.text import human_bytes
from hotplug.model.vm import MachineError, Range, VmDimm, VmSize

_ALIGNMENT = 2 * MIB
_LEAST_BALLOON = 64 * MIB
_AT_NEXT_START = "Its saved definition has more room. Drain it, and power-cycle it."
_SAVED_HAS_LESS = "Its saved definition has no room for more. Run `hotplug machines prepare`."


@dataclass(frozen=True, slots=True)
class MemoryDevice:
    element: ElementTree.Element

    def amount(self, name: str) -> int:
        return _bytes(self.element, f"target/{name}")

    @property
    def alias(self) -> str:
        return _attribute(self.element, "alias", "name")

    @property
    def slot(self) -> int:
        return int(_attribute(self.element, "address", "slot") or "0", 0)

    @property
    def cell(self) -> str | None:
        return self.element.findtext("target/node")

    def xml(self, *, requested: int | None = None) -> str:
        element = copy.deepcopy(self.element)
        for field in element.findall("target/requested") if requested is not None else ():
            field.text = str((requested or 0) // KIB)
        return ElementTree.tostring(element, encoding="unicode")


class Domain:
    def __init__(self, xml: str) -> None:
        self._root = ElementTree.fromstring(xml)
        self.name = self._root.findtext("name", "")
        # From libvirt 11.7 on, a guest may be shown another UUID than its domain's.
        self.guest_uuid = self._root.findtext("hwuuid", "").lower()
        self.arch = _attribute(self._root, "os/type", "arch")
        self.dimms = sorted(self._devices("[@model='dimm']"), key=lambda dimm: dimm.slot)
        self.virtio_mem = self._devices("[@model='virtio-mem']")
        self.max_cpus = int(self._root.findtext("vcpu", "1"))

    def size(self, virtio_mem: str = "current") -> VmSize:
        """`memory` counts a virtio-mem device whole. A saved definition has only its `requested`."""
        unplugged = sum(each.amount("size") - each.amount(virtio_mem) for each in self.virtio_mem)
        return VmSize(
            cpus=int(_attribute(self._root, "vcpu", "current") or self.max_cpus),
            memory_bytes=_bytes(self._root, "memory") - unplugged,
        )

    @property
    def plugged_virtio_mem(self) -> int:
        return sum(each.amount("current") for each in self.virtio_mem)

    @property
    def pending(self) -> bool:
        return any(each.amount("current") != each.amount("requested") for each in self.virtio_mem)

    @property
    def is_plugging(self) -> bool:
        return any(each.amount("current") < each.amount("requested") for each in self.virtio_mem)

    @property
    def huge_page_size(self) -> int | None:
        """None without huge pages, and 0 for those of the host's default size."""
        pages = self._root.find("memoryBacking/hugepages")
        return None if pages is None else max((int(e.get("size", 0)) * KIB for e in pages), default=0)

    @property
    def dimm_room(self) -> int:
        return _bytes(self._root, "maxMemory") - _bytes(self._root, "memory") if self._free_slots > 0 else 0

    @property
    def max_memory(self) -> int:
        return _bytes(self._root, "memory") + self.dimm_room

    def has_more_memory_room(self, other: "Domain") -> bool:
        return self.max_memory > other.max_memory or len(self.virtio_mem) > len(other.virtio_mem)

    def cpu_range(self, saved: "Domain") -> Range:
        """A growth must fit the `saved` definition too, or the next start would lose it."""
        fixed = self._root.findall("vcpus/vcpu[@enabled='yes'][@hotpluggable='no']")
        why = "Raise <vcpu> with `hotplug machines prepare`, and power-cycle it."
        if saved.max_cpus != self.max_cpus:
            why = _AT_NEXT_START if saved.max_cpus > self.max_cpus else _SAVED_HAS_LESS
        return Range(
            least=max((int(each.attrib["id"]) + 1 for each in fixed), default=self.size().cpus),
            most=max(min(self.max_cpus, saved.max_cpus), self.size().cpus),
            steps=((0, self._cpu_step),),
            why_no_less="Mark more as hotpluggable in the domain's <vcpus>, and power-cycle it.",
            why_no_more=why,
        )

    def memory_range(self, saved: "Domain", page_size: int = 0) -> Range:
        present, room = self.size().memory_bytes, min(self.dimm_room, saved.dimm_room)
        for running, defined in zip(self.virtio_mem, saved.virtio_mem, strict=False):
            room += max(min(running.amount("size"), defined.amount("size")) - running.amount("current"), 0)
        if saved.max_memory > present + room and saved.max_memory != self.max_memory:
            why = _AT_NEXT_START
        elif present + room < self.max_memory:
            why = _SAVED_HAS_LESS
        elif self._root.find("maxMemory") is None:
            why = "Give the domain <maxMemory> with `hotplug machines prepare`, and power-cycle it."
        elif self._free_slots <= 0:
            why = "Every memory slot is taken. Raise `slots` in the domain's <maxMemory>, and power-cycle it."
        else:
            why = "Raise <maxMemory> with `hotplug machines prepare`, and power-cycle it."
        step = math.lcm(page_size or _ALIGNMENT, *(each.amount("block") for each in self.virtio_mem))
        return Range(
            least=present - self.plugged_virtio_mem - sum(each.amount("size") for each in self.dimms),
            most=present + room,
            steps=((present, step),),
            why_no_less="That is its boot memory. Lower that in the domain's NUMA cells, and power-cycle it.",
            why_no_more=why,
        )

    @property
    def given_memory(self) -> int:
        """What the balloon leaves to the guest."""
        return _bytes(self._root, "currentMemory") or self.size().memory_bytes

    def starts_ballooned(self, saved: "Domain") -> bool:
        kept = _bytes(saved._root, "currentMemory")
        return 0 < kept <= min(self.given_memory, saved.size("requested").memory_bytes) - _LEAST_BALLOON

    def balloon_warnings(self, saved: "Domain") -> tuple[str, ...]:
        size = self.size().memory_bytes
        # While virtio-mem moves, the two figures of a running domain are not in step.
        held = 0 if self.pending else size - self.given_memory
        if held >= _LEAST_BALLOON:
            cure = f"virsh setmem {shlex.quote(self.name)} {size // KIB} --live --config"
            return (
                f"The balloon of {self.name} holds {human_bytes(held)} of its memory. `{cure}` frees that.",
            )
        next_size = saved.size("requested").memory_bytes
        held = next_size - (_bytes(saved._root, "currentMemory") or next_size)
        if held >= _LEAST_BALLOON:
            return (
                f"From its next start, the balloon of {self.name} holds {human_bytes(held)} of its memory. "
                "Remove <currentMemory> from the domain's XML.",
            )
        return ()

    def absent_cpus(self, count: int) -> list[str]:
        """The lowest so many, in the groups in which they are plugged."""
        plugged = {int(each.attrib["id"]) for each in self._root.findall("vcpus/vcpu[@enabled='yes']")}
        plugged = plugged or set(range(self.size().cpus))
        absent = [cpu for cpu in range(self.max_cpus) if cpu not in plugged]
        if count > len(absent):
            raise MachineError(f"{self.name} has room for only {self.max_cpus} CPUs.")
        return [f"{cpu}-{cpu + self._cpu_step - 1}" for cpu in absent[: count : self._cpu_step]]

    def vm_dimms(self) -> tuple[VmDimm, ...]:
        return tuple(VmDimm(slot=each.slot, size_bytes=each.amount("size")) for each in self.dimms)

    def new_dimm(self, size: int, cell: str | None = None) -> str:
        """By default it goes to the NUMA cell that has the least memory."""
        cells = {
            each.get("id"): int(each.get("memory", 0)) * KIB for each in self._root.findall("cpu/numa/cell")
        }
        for dimm in self.dimms:
            cells[dimm.cell] = cells.get(dimm.cell, 0) + dimm.amount("size")
        cell = cell or min(cells, key=cells.__getitem__, default=None)
        target = f"<size unit='KiB'>{size // KIB}</size>" + (f"<node>{int(cell)}</node>" if cell else "")
        alias = f"ua-hotplug-{secrets.token_hex(4)}"
        return f"<memory model='dimm'><target>{target}</target><alias name='{alias}'/></memory>"

    @property
    def _cpu_step(self) -> int:
        by_cores = self.arch.startswith("ppc64")
        return int(_attribute(self._root, "cpu/topology", "threads") or 1) if by_cores else 1

    @property
    def _free_slots(self) -> int:
        return int(_attribute(self._root, "maxMemory", "slots") or 0) - len(self._devices(""))

    def _devices(self, kind: str) -> list[MemoryDevice]:
        return [MemoryDevice(each) for each in self._root.findall(f"devices/memory{kind}")]


def unmatched_dimms(live: Domain, saved: Domain) -> tuple[list[MemoryDevice], list[MemoryDevice]]:
    """Those that only the running machine has, and those that only its definition has."""
    only_live, only_saved = list(live.dimms), list(saved.dimms)
    for by_alias in (True, False):
        for dimm in list(only_live):
            for other in only_saved:
                alike = (dimm.amount("size"), dimm.cell) == (other.amount("size"), other.cell)
                if alike and (dimm.alias == other.alias or not by_alias):
                    only_live.remove(dimm)
                    only_saved.remove(other)
                    break
    return only_live, only_saved


def _bytes(element: ElementTree.Element, path: str) -> int:
    """libvirt writes every size in KiB, whatever unit it was given."""
    return int(element.findtext(path, "0")) * KIB


def _attribute(element: ElementTree.Element, path: str, name: str) -> str:
    found = element.find(path)
    return "" if found is None else found.get(name, "")
