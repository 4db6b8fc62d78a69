"""What an operator asks of one node, by its annotations or through a pool."""

from dataclasses import dataclass
from typing import NamedTuple

from hotplug.model.node import Event


@dataclass(frozen=True, slots=True)
class Bounds:
    """A resource with no `most` is never moved. `least` only bounds a shrink."""

    least: int | None = None
    most: int | None = None


@dataclass(frozen=True, slots=True)
class Floor:
    """An enforced minimum: a smaller machine grows to it."""

    name: str
    cpus: int = 0
    memory: int = 0


class PoolLimits(NamedTuple):
    """The most that a pool's nodes may have together."""

    pool: str
    cpus: int | None = None
    memory: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class NodePolicy:
    cpus: Bounds = Bounds()
    memory: Bounds = Bounds()
    floors: tuple[Floor, ...] = ()
    spare_cpu: int = 0
    spare_memory: int = 0
    """These two are the millicores and bytes that the Node keeps unrequested."""
    target_utilization: int | None = None
    shrink_after: float | None = None
    """For these two, None leaves it to the autoscaler's flag. Infinity is never."""
    pools: tuple[PoolLimits, ...] = ()
    """Every pool that selects the node. It counts towards the total of each."""
    obstacle: str = ""
    problem: Event | None = None
    """These two say why its pools leave it alone."""

    @property
    def pool(self) -> str:
        return self.pools[0].pool if self.pools else ""
