"""What the kubelet gives a container at a size, and so whether a value that it has is merely stale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hotplug.model import arithmetic
from hotplug.model.changes import same_pages
from hotplug.model.kubelet import KubeletConfig, Version
from hotplug.model.machine import MEMORY, SWAP, ResourceList
from hotplug.model.pod import OOM_SCORE, SWAP_MAX, Container, ContainerSpec, Pod, Runtime
from hotplug.model.state import SizeHistory

Limits = dict[str, tuple[int | None, ...]]
"""By cgroup file."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerSnapshot:
    size: ResourceList
    kubelet_size: ResourceList
    history: SizeHistory
    """Every known size of this boot, the present one and the kubelet's included."""
    kubelet_started_at: float = 0
    paused: bool = False
    page_size: int
    config: KubeletConfig
    version: Version
    runtime: Runtime
    pods: Mapping[str, Pod]
    containers: Sequence[Container]
    written: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By container, the scores from hotplug or the kubelet that may still stand. They outlast the history."""
    written_limits: Mapping[str, Limits] = field(default_factory=dict)
    owns_limits: bool = False
    """At the first pass after a release that wrote every limit, and recorded none."""

    @property
    def resized(self) -> bool:
        return len(self.history.memory) > 1 or len(self.history.swap) > 1

    @property
    def kubelet_is_stale(self) -> bool:
        return any(self.kubelet_size.get(name, self.size[name]) != self.size[name] for name in (MEMORY, SWAP))

    def predates_kubelet(self, container: Container) -> bool:
        return container.started_at < self.kubelet_started_at


@dataclass(slots=True)
class Values:
    """Those of one container. A `name` is OOM_SCORE or a cgroup file's."""

    snapshot: ContainerSnapshot
    pod: Pod
    spec: ContainerSpec
    container: Container

    def score(self, memory: int) -> int:
        return arithmetic.oom_score(self.pod, self.spec, memory=memory, version=self.snapshot.version)

    def wanted(self, name: str) -> int | None:
        return self._at(name, self.snapshot.size[MEMORY], self.snapshot.size[SWAP])

    def was_given(self, name: str, value: int | None) -> bool:
        """Whether the kubelet or hotplug would have given it at some size of this boot."""
        snapshot, container = self.snapshot, self.container
        if name == OOM_SCORE:
            recorded: Sequence[int | None] = snapshot.written.get(container.id, ())
        elif snapshot.owns_limits:
            return True
        else:
            recorded = snapshot.written_limits.get(container.id, {}).get(name, ())
        if name == SWAP_MAX and recorded and snapshot.runtime.name == "cri-o":
            recorded = (*recorded, 0)  # what anybody's update leaves if it does not name the swap limit
        # The kubelet's own request speaks for sizes that nobody recorded: an earlier kubelet's, or the swap
        # of one too old to report it. Otherwise it differs for some other reason than a resize.
        unrecorded = snapshot.predates_kubelet(container) or (name == SWAP_MAX and snapshot.version < (1, 33))
        if name in container.requested and (snapshot.resized or unrecorded):
            recorded = (*recorded, container.requested[name])
        return any(self.same(name, value, each) for each in recorded) or any(
            self.same(name, value, each) for each in self._at_every_size(name)
        )

    def may_be_stale(self, name: str) -> bool:
        """For a container whose values cannot be seen."""
        if not (self.snapshot.kubelet_is_stale or self.snapshot.predates_kubelet(self.container)):
            return False
        return len(self._at_every_size(name)) > 1

    def same(self, name: str, one: int | None, other: int | None) -> bool:
        return one == other or (name != OOM_SCORE and same_pages(one, other, self.snapshot.page_size))

    def _at_every_size(self, name: str) -> set[int | None]:
        history = self.snapshot.history
        swaps = history.swap if name == SWAP_MAX else (0,)
        return {self._at(name, memory, swap) for memory in history.memory for swap in swaps}

    def _at(self, name: str, memory: int, swap: int) -> int | None:
        config, version = self.snapshot.config, self.snapshot.version
        if name == OOM_SCORE:
            return self.score(memory)
        if name == SWAP_MAX:
            return arithmetic.swap_limit(self.pod, self.spec, memory=memory, swap=swap, version=version)
        return arithmetic.memory_high(
            self.pod,
            self.spec,
            room=arithmetic.less_reserved(MEMORY, memory, config),
            factor=arithmetic.throttling_factor(config, version) or 0,
            page_size=self.snapshot.page_size,
            version=version,
        )
