"""A ResizePool's spec, and its status. manifests/resizepool-crd.yaml defines both for the API server.

That server refuses a senseless spec. The checks here are for one that gets past it, and for the simulator.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from hotplug.model.documents import convert
from hotplug.model.errors import FieldError
from hotplug.model.placement import Requirement
from hotplug.model.quantity import parse_memory, parse_milli, parse_whole
from hotplug.model.settings import Duration

T = TypeVar("T")
API_VERSION, KIND = "hotplug.internal/v1alpha1", "ResizePool"
_Count = Annotated[int, msgspec.Meta(ge=1)]


class Memory(int):
    """In bytes."""


class Millicores(int):
    pass


class Delay(float):
    """Seconds, which are infinite for `never`."""


class _Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class NodeSelector(_Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        for each in self.match_expressions:
            if each.operator not in (("In", "NotIn") if each.values else ("Exists", "DoesNotExist")):
                raise ValueError("give values with In and NotIn, and none with Exists and DoesNotExist")

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        equal = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return (*equal, *self.match_expressions)


class CpuRange(_Part, frozen=True):
    min: _Count | None = None
    max: _Count | None = None


class MemoryRange(_Part, frozen=True):
    min: Memory | None = None
    max: Memory | None = None


class Limits(_Part, frozen=True):
    cpus: _Count | None = None
    memory: Memory | None = None


class Spare(_Part, frozen=True):
    cpus: Millicores | None = None
    memory: Memory | None = None


class Schedule(_Part, frozen=True):
    cron: str
    duration: Duration
    time_zone: str = "UTC"
    cpus: CpuRange = CpuRange()
    memory: MemoryRange = MemoryRange()
    spare: Spare = Spare()

    def __post_init__(self) -> None:
        if not (self.cpus.min or self.memory.min or self.spare != Spare()):
            raise ValueError("this schedule raises nothing. Give it cpus.min, memory.min or spare")

    def __str__(self) -> str:
        return f'"{self.cron}" in {self.time_zone}'


class PoolSpec(_Part, frozen=True):
    node_selector: NodeSelector
    cpus: CpuRange = CpuRange()
    memory: MemoryRange = MemoryRange()
    limits: Limits = Limits()
    spare: Spare = Spare()
    target_memory_utilization: int | None = None
    shrink_after: Delay | None = None
    schedules: tuple[Schedule, ...] = ()

    def __post_init__(self) -> None:
        self._check("cpus", self.cpus, per_unit=1000)
        self._check("memory", self.memory, per_unit=1)
        if not (self.cpus.max or self.memory.max):
            raise ValueError("the pool would resize nothing. Give cpus.max, memory.max or both")
        if target := self.target_memory_utilization:
            if not self.memory.max:
                raise ValueError("targetMemoryUtilization does nothing without memory.max. Add that")
            if not 10 <= target <= 95:
                raise ValueError("targetMemoryUtilization: give a percentage from 10 to 95, or 0")

    def _check(self, name: str, bounds: CpuRange | MemoryRange, *, per_unit: int) -> None:
        least, limit = bounds.min or 0, getattr(self.limits, name)
        raised = [found for each in self.schedules if (found := getattr(each, name).min)]
        spares = [each.spare for each in self.schedules]
        spare = max(getattr(each, name) or 0 for each in (self.spare, *spares))
        if not bounds.max:
            if least:
                raise ValueError(f"{name}: a resource with no max is never resized. Add max")
            if limit or spare or raised:
                raise ValueError(f"limits, spare and schedules do nothing without {name}.max. Add that")
        elif least > bounds.max:
            raise ValueError(f"{name}: min is more than max. Lower the one, or raise the other")
        elif limit and limit < least:
            raise ValueError(f"limits.{name} is less than one node's {name}.min. Raise it")
        elif spare >= bounds.max * per_unit:
            raise ValueError(f"no node could keep that much spare. Make spare.{name} less than {name}.max")
        elif not all(least <= each <= bounds.max for each in raised):
            raise ValueError(f"keep a schedule's {name}.min between the pool's {name}.min and {name}.max")


def _memory(value: object) -> Memory:
    return Memory(parse_whole(value) and parse_memory(value))


def _millicores(value: object) -> Millicores:
    try:
        return Millicores(parse_milli(value))
    except ValueError:
        raise ValueError("this is not a number of CPUs. Write it like 2 or 500m") from None


def parse_delay(value: object) -> Delay:
    return Delay(math.inf if value == "never" else Duration.parse(value))


_UNITS: dict[type, Callable[[object], object]] = {
    Memory: _memory,
    Millicores: _millicores,
    Delay: parse_delay,
    Duration: Duration.parse,
}


def parse_part(value: Any, model: type[T]) -> T:
    """A spec, or a part of one. Raises FieldError."""
    return convert(value, model, source="", hook=lambda kind, given: _UNITS[kind](given))


class PoolCondition(_Part, frozen=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    observed_generation: int = 0
    last_transition_time: str = ""


class Total(_Part, frozen=True):
    cpus: int = 0
    memory: str = "0"


class PoolStatus(_Part, frozen=True):
    observed_generation: int = 0
    nodes: int = 0
    resizable_nodes: int = 0
    total: Total = Total()
    conditions: tuple[PoolCondition, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Pool:
    name: str
    uid: str = ""
    generation: int = 1
    selector: tuple[Requirement, ...] | None
    """None if it cannot be read."""
    spec: PoolSpec | None
    error: str = ""
    """Why there is no spec."""
    status: PoolStatus = field(default_factory=PoolStatus)


def describe_error(error: FieldError) -> str:
    return f"spec.{error}" if error.field else f"spec: {error}"
