"""Everything that one pass over the containers has read, and the time.

The planner sees nothing else, so a test can state any situation as one value, and a dry run plans exactly
what a real pass would.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hotplug.model.kubelet import KubeletConfig, Version
from hotplug.model.machine import CPU, MEMORY, SWAP, ResourceList
from hotplug.model.pod import Container, Pod, Runtime
from hotplug.model.state import SizeHistory
from hotplug.model.stored import Stored
from hotplug.planning.containers.retries import RetryQueue

GivenLimits = dict[str, tuple[int | None, ...]]
"""By cgroup file."""


class GivenValues(Stored, frozen=True):
    """By container ID, the values from hotplug or the kubelet that may still stand.

    They outlast the history of sizes. They are not kept on the Node, because they must be stored before a
    value is written, also while the API server is away.
    """

    written: dict[str, tuple[int, ...]] = {}  # noqa: RUF012 - msgspec copies it
    """The OOM scores."""
    limits: dict[str, GivenLimits] | None = None

    @property
    def owns_every_limit(self) -> bool:
        """Scores with no limits are the record of a release that wrote every limit, and recorded none."""
        return self.limits is None and bool(self.written)


@dataclass(frozen=True, slots=True)
class UnreadContainer:
    id: str
    label: str
    error: str = ""
    """Empty if the runtime has yet to answer, or was not asked because the container is in backoff."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerSnapshot:
    now: float = 0
    """The machine's uptime."""
    boot: str = ""
    size: ResourceList
    kubelet_size: ResourceList
    history: SizeHistory
    """Every known size of this boot, the present one and the kubelet's included."""
    size_is_stored: bool = True
    """Whether the history on the Node has the present size."""
    kubelet_started_at: float = 0
    kubelet_start_ticks: int | None = None
    paused: bool = False
    page_size: int
    config: KubeletConfig
    version: Version
    pods: Mapping[str, Pod]
    runtime: Runtime | None = None
    """None if the runtime as a whole has failed, and `runtime_error` then says how."""
    runtime_error: str = ""
    containers: Sequence[Container] = ()
    unread: Sequence[UnreadContainer] = ()
    given: GivenValues = field(default_factory=GivenValues)
    retries: RetryQueue = field(default_factory=RetryQueue)
    had_problems: bool = False
    """Whether the last pass left a problem for the Node's condition."""

    @property
    def resized(self) -> bool:
        """Whether memory or swap, on which the containers' values depend, has ever changed in this boot."""
        return len(self.history.memory) > 1 or len(self.history.swap) > 1

    @property
    def kubelet_is_stale(self) -> bool:
        """Whether the kubelet gives new containers stale values."""
        return self._kubelet_differs(MEMORY) or self._kubelet_differs(SWAP)

    @property
    def is_as_booted(self) -> bool:
        return not (self.resized or self._kubelet_differs(CPU))

    def predates_kubelet(self, container: Container) -> bool:
        if container.start_ticks is None or self.kubelet_start_ticks is None:
            return container.started_at < self.kubelet_started_at
        return container.start_ticks < self.kubelet_start_ticks

    def _kubelet_differs(self, resource: str) -> bool:
        return self.kubelet_size.get(resource, self.size[resource]) != self.size[resource]
