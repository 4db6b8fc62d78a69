"""What a libvirt domain's XML says of its size. It needs no libvirt."""

import copy
import math
import secrets
from dataclasses import dataclass
from xml.etree import ElementTree

from hotplug.model.quantity import KIB, MIB
from hotplug.model.vm import Range, VmDimm, VmSize

_ALIGNMENT = 2 * MIB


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
        self.dimms = sorted(self._devices("[@model='dimm']"), key=lambda dimm: dimm.slot)
        self.virtio_mem = self._devices("[@model='virtio-mem']")
        self._max_cpus = int(self._root.findtext("vcpu", "1"))

    def size(self, virtio_mem: str = "current") -> VmSize:
        """`memory` counts a virtio-mem device whole. A saved definition has only its `requested`."""
        unplugged = sum(each.amount("size") - each.amount(virtio_mem) for each in self.virtio_mem)
        return VmSize(
            cpus=int(_attribute(self._root, "vcpu", "current") or self._max_cpus),
            memory_bytes=_bytes(self._root, "memory") - unplugged,
        )

    @property
    def plugged_virtio_mem(self) -> int:
        return sum(each.amount("current") for each in self.virtio_mem)

    @property
    def pending(self) -> bool:
        return any(each.amount("current") != each.amount("requested") for each in self.virtio_mem)

    def cpu_range(self) -> Range:
        fixed = self._root.findall("vcpus/vcpu[@enabled='yes'][@hotpluggable='no']")
        by_cores = _attribute(self._root, "os/type", "arch").startswith("ppc64")
        step = int(_attribute(self._root, "cpu/topology", "threads") or 1) if by_cores else 1
        return Range(
            least=max((int(each.attrib["id"]) + 1 for each in fixed), default=self.size().cpus),
            most=self._max_cpus,
            steps=((0, step),),
            why_no_less="Mark more as hotpluggable in the domain's <vcpus>, and power-cycle it.",
            why_no_more="Raise <vcpu> in the domain's XML, and power-cycle it.",
        )

    def memory_range(self) -> Range:
        present = self.size().memory_bytes
        slots = int(_attribute(self._root, "maxMemory", "slots") or 0) - len(self._devices(""))
        room = _bytes(self._root, "maxMemory") - _bytes(self._root, "memory") if slots > 0 else 0
        room += sum(each.amount("size") - each.amount("current") for each in self.virtio_mem)
        if self._root.find("maxMemory") is None:
            why = "Give the domain <maxMemory slots='16'> and a NUMA cell, and power-cycle it."
        elif slots <= 0:
            why = "Every memory slot is taken. Raise `slots` in the domain's <maxMemory>, and power-cycle it."
        else:
            why = "Raise <maxMemory> in the domain's XML, and power-cycle it."
        return Range(
            least=present - self.plugged_virtio_mem - sum(each.amount("size") for each in self.dimms),
            most=present + room,
            steps=((present, math.lcm(_ALIGNMENT, *(each.amount("block") for each in self.virtio_mem))),),
            why_no_less="That is its boot memory. Lower that in the domain's NUMA cells, and power-cycle it.",
            why_no_more=why,
        )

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
