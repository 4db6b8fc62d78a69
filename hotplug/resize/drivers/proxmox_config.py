"""What a Proxmox VM's options say of its size. It needs no server."""

from dataclasses import dataclass
from typing import Any

from hotplug.model.quantity import GIB, MIB
from hotplug.model.text import human_bytes
from hotplug.model.vm import Range, VmDimm, VmSize

VHOST_LIMIT = 44 * GIB
"""About where the DIMMs use up the 64 memory regions that a host's vhost module allows by default."""
VHOST_CURE = (
    f"With a virtio NIC, memory stops at about {human_bytes(VHOST_LIMIT)}, until the host has loaded "
    "its vhost module with `options vhost max_mem_regions=509`."
)
_DIMMS_OF_A_SIZE, _DIMM_SIZES = 32, 8


@dataclass(frozen=True, slots=True)
class Config:
    options: dict[str, Any]

    @classmethod
    def at_next_start(cls, pending: list[dict[str, Any]]) -> "Config":
        """From the API's list of each option's present and pending value."""
        return cls({e["key"]: e.get("pending", e.get("value")) for e in pending if not e.get("delete")})

    @property
    def uuid(self) -> str:
        return self._property("smbios1", "uuid").lower()

    @property
    def sockets(self) -> int:
        return int(self.options.get("sockets", 1))

    @property
    def max_cpus(self) -> int:
        return self.sockets * int(self.options.get("cores", 1))

    @property
    def size(self) -> VmSize:
        memory = int(self._property("memory", "current", default_key=True) or 512)
        return VmSize(cpus=int(self.options.get("vcpus") or self.max_cpus), memory_bytes=memory * MIB)

    @property
    def fixed_memory(self) -> int:
        """What is not in DIMMs, once memory hot-plug is on."""
        return self._layout()[0]

    @property
    def balloon(self) -> int:
        """The least that Proxmox leaves to the guest. With 0, it takes nothing."""
        return int(self.options.get("balloon", 0)) * MIB

    @property
    def huge_pages(self) -> str:
        size = str(self.options.get("hugepages") or "")
        return human_bytes(int(size) * MIB) if size.isdecimal() else size

    @property
    def hotplug(self) -> list[str]:
        value = str(self.options.get("hotplug", "1"))
        return {"0": [], "1": ["network", "disk", "usb"]}.get(value, value.split(","))

    @property
    def has_virtio_nic(self) -> bool:
        nics = (str(value) for name, value in self.options.items() if name.startswith("net"))
        return any("virtio" in part.split("=") for nic in nics for part in nic.split(","))

    def dimms(self) -> tuple[VmDimm, ...]:
        (total, sizes), plugged = self._layout(), []
        for slot, size in enumerate(sizes if "memory" in self.hotplug else ()):
            total += size
            if total <= self.size.memory_bytes:
                plugged.append(VmDimm(slot=slot, size_bytes=size))
        return tuple(plugged)

    def cpu_range(self, next_start: "Config") -> Range:
        if why := self._obstacle("cpu", next_start):
            return Range.fixed(self.size.cpus, why)
        # More vcpus than the next start has room for would keep the machine from starting.
        most = max(min(self.max_cpus, next_start.max_cpus), self.size.cpus)
        return Range(least=1, most=most, why_no_more="Raise its cores or sockets, and power-cycle it.")

    def memory_range(self, next_start: "Config", host_memory: int) -> Range:
        if why := self._obstacle("memory", next_start):
            return Range.fixed(self.size.memory_bytes, why)
        return self.dimm_range(host_memory)

    def dimm_range(self, host_memory: int) -> Range:
        """The sizes that it can have with memory hot-plug on."""
        fixed, dimms = self._layout()
        bits = self._property("cpu", "phys-bits")
        as_host = bits == "host" or self._property("cpu", "cputype", default_key=True) in ("host", "max")
        most = 1 << min((int(bits) if bits.isdecimal() else 44 if as_host else 40) // 2 * 2 - 1, 42)
        why = "Raise phys-bits in its cpu option, and power-cycle it."
        # The host's own address bits may set a lower limit. The API does not tell them, but a host
        # with few has little memory too.
        if host_memory < most:
            most, why = max(host_memory, self.size.memory_bytes), "Its host has no more."
        # A balloon that equals the memory is dropped before a change.
        floor = self.balloon if self.balloon != self.size.memory_bytes else 0
        return Range(
            least=max(fixed, floor),
            most=most,
            steps=tuple((fixed + sum(dimms[:n]), dimms[n]) for n in range(0, len(dimms), _DIMMS_OF_A_SIZE)),
            why_no_less="Lower its balloon option first." if floor > fixed else "That much is fixed.",
            why_no_more=why,
        )

    def warnings(self, name: str) -> tuple[str, ...]:
        if not 0 < self.balloon < self.size.memory_bytes:
            return ()
        return (
            f"Proxmox balloons {name} down to {human_bytes(self.balloon)} at each start, and whenever "
            "its host is short of memory. Delete its balloon option to keep that memory for pods.",
        )

    def _obstacle(self, kind: str, next_start: "Config") -> str:
        """Without the hotplug option, a change would succeed and merely stay pending."""
        if lock := self.options.get("lock"):
            return f"It is locked for {lock}. Try again when that has ended."
        if kind in self.hotplug:
            return ""
        if kind in next_start.hotplug:
            return f"Its hotplug option gets `{kind}` at its next start. Drain it, and power-cycle it."
        return f"Its hotplug option lacks `{kind}`. Run `hotplug machines prepare`, and power-cycle it."

    def _layout(self) -> tuple[int, list[int]]:
        """The fixed memory, and the size of each DIMM that can follow it."""
        gigantic = str(self.options.get("hugepages")) == "1024"
        first, fixed = (GIB, GIB * self.sockets) if gigantic else (512 * MIB, GIB)
        return fixed, [first << (slot // _DIMMS_OF_A_SIZE) for slot in range(_DIMMS_OF_A_SIZE * _DIMM_SIZES)]

    def _property(self, option: str, name: str, *, default_key: bool = False) -> str:
        pairs = (each.rpartition("=") for each in str(self.options.get(option, "")).split(","))
        return next((value for key, _, value in pairs if key == name or (default_key and not key)), "")
