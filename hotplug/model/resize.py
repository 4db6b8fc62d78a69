"""What a resize is asked for, and the record that it keeps on the Node."""

from dataclasses import dataclass

from hotplug.model.errors import HotplugError
from hotplug.model.hold import PREFIX
from hotplug.model.node import Node
from hotplug.model.quantity import Amount
from hotplug.model.stored import Stored, decode
from hotplug.model.vm import VmSize

RESIZE = f"{PREFIX}resize"
VERSION = 1
LEASE = 15.0
"""Seconds without a renewal, after which a resize's process is taken for dead."""


class RefusedError(HotplugError):
    """A check has failed before the machine was touched."""

    exit_code = 4


@dataclass(frozen=True, kw_only=True, slots=True)
class Wanted:
    """None leaves that resource alone."""

    cpus: Amount | None = None
    memory: Amount | None = None

    @classmethod
    def exactly(cls, *, cpus: int | None = None, memory: int | None = None) -> "Wanted":
        return cls(cpus=Amount(cpus) if cpus else None, memory=Amount(memory) if memory else None)

    def __str__(self) -> str:
        return f"cpus={self.cpus or ''},memory={self.memory or ''}"


class ResizeRecord(Stored, frozen=True, kw_only=True):
    """A lease on the node, and all that the next resize needs to pick this one up."""

    version: int
    holder: str = ""
    """A random ID. Empty once the resize has stopped, unfinished."""
    by: str = ""
    renewed: float = 0
    asked: str = ""
    before: VmSize | None = None
    target: VmSize | None = None
    """What `asked` came to, so that `+2` is not added twice."""
    shrink: str = ""
    """The ID of the request that prepares its shrink."""
    unplug: VmSize | None = None
    """Written before the hypervisor is asked to shrink to this."""

    def is_held(self, now: float, lease: float = LEASE) -> bool:
        return bool(self.holder) and now - self.renewed < lease


class _Versioned(Stored, frozen=True):
    version: int


def resize_record(node: Node) -> ResizeRecord | None:
    text = node.annotations.get(RESIZE, "")
    if (header := decode(text, _Versioned)) and header.version > VERSION:
        raise RefusedError(
            f"the {RESIZE} annotation of {node.name} is in format {header.version}, from a newer hotplug. "
            "Upgrade hotplug, or remove that annotation."
        )
    return decode(text, ResizeRecord)
