"""One look at everything on the machine whose change makes a pass write."""

from dataclasses import dataclass, field

from hotplug.model.machine import Parts, ResourceList
from hotplug.model.state import Ceiling, Extent


@dataclass(frozen=True, slots=True)
class Actual:
    extent: Extent
    balloon: int
    size: ResourceList
    """The machine's, with a balloon's smallest moves left out."""


@dataclass(frozen=True, slots=True)
class Reading:
    actual: Actual
    cap: Ceiling | None = None
    cap_error: str = ""
    present: Parts = field(default_factory=Parts)
    offline: Parts = field(default_factory=Parts)
