"""What a dry run finds. These field names are the JSON keys of `hotplug plan`."""

from dataclasses import dataclass, replace

from hotplug.model.changes import Change, KeptLimit, Skipped
from hotplug.model.fence import FenceKind
from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node import Condition, Problem


@dataclass(frozen=True, slots=True)
class Amounts:
    cpus: int | None
    memory_bytes: int | None

    @classmethod
    def of(cls, size: ResourceList) -> "Amounts | None":
        return cls(size[CPU] // 1000, size.get(MEMORY)) if CPU in size else None


@dataclass(frozen=True, slots=True)
class ConditionStatus:
    type: str
    status: bool
    reason: str
    message: str

    @classmethod
    def of(cls, condition: Condition) -> "ConditionStatus":
        return cls(condition.type, condition.active, condition.reason, condition.message)


@dataclass(frozen=True, kw_only=True, slots=True)
class Sizes:
    actual: Amounts | None
    supposed: Amounts | None
    """The machine of a what-if."""
    stale: Amounts | None
    advertised: Amounts | None
    target: Amounts | None
    """What the Node would advertise."""
    allocatable: dict[str, int]
    target_allocatable: dict[str, int]


@dataclass(frozen=True, kw_only=True, slots=True)
class FallingSwapLimit:
    name: str
    current: int | str
    desired: int | str
    in_use_bytes: int
    peak_bytes: int | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Counts:
    """These are of the whole plan, even where its lists have been cut."""

    changes: int = 0
    changed_containers: int = 0
    oom_scores: int = 0
    falling_swap_limits: int = 0
    kept: int = 0
    left_alone: int = 0
    refused_pods: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Preview:
    node: str
    summary: str
    what_if: bool
    sizes: Sizes
    counts: Counts
    conditions: tuple[ConditionStatus, ...] = ()
    fence: FenceKind | None = None
    problems: tuple[Problem, ...] = ()
    warnings: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    """Those of containers come last."""
    falling_swap_limits: tuple[FallingSwapLimit, ...] = ()
    kept: tuple[KeptLimit, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    unchanged: tuple[Skipped, ...] = ()
    """The containers that need no change, and why."""
    refused_pods: tuple[str, ...] = ()
    refused_pods_may_differ: bool = False
    truncated: bool = False

    def cut_to(self, most: int) -> "Preview":
        """With no more than so many entries in each list that grows with the pods."""
        return replace(
            self,
            changes=self.changes[:most],
            falling_swap_limits=self.falling_swap_limits[:most],
            kept=self.kept[:most],
            skipped=self.skipped[:most],
            unchanged=self.unchanged[:most],
            refused_pods=self.refused_pods[:most],
            truncated=True,
        )
