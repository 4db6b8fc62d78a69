"""What the kubelet gives a container at each size, and so whether a value that it has is merely stale.

A process, an NRI plugin or an operator may have set a value on purpose. hotplug replaces only one that it
can explain: one that the kubelet or hotplug would have given at some size of this boot.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hotplug.model import arithmetic
from hotplug.model.changes import same_pages
from hotplug.model.kubelet import NEWEST_KNOWN
from hotplug.model.machine import MEMORY, SWAP
from hotplug.model.pod import OOM_SCORE, SWAP_MAX, Container, ContainerSpec, Pod
from hotplug.planning.containers.snapshot import ContainerSnapshot


@dataclass(slots=True)
class Values:
    """The values of one container. A `name` is OOM_SCORE or a cgroup file's."""

    snapshot: ContainerSnapshot
    pod: Pod
    spec: ContainerSpec
    container: Container

    def score(self, memory: int) -> int:
        specs: Sequence[ContainerSpec] = (self.spec,)
        if self.container.shares_process:  # gVisor gives its one process the pod's lowest score
            specs = [each for each in self.pod.containers if each.kind in ("regular", "sidecar")]
        version = self.snapshot.version
        return min(arithmetic.oom_score(self.pod, each, memory=memory, version=version) for each in specs)

    def wanted(self, name: str) -> int | None:
        return self._at(name, self.snapshot.size[MEMORY], self.snapshot.size[SWAP])

    def was_given(self, name: str, value: int | None) -> bool:
        """Whether the kubelet or hotplug would have given this value at some size of this boot."""
        if name != OOM_SCORE and self.snapshot.given.owns_every_limit:
            return True
        if any(self.same(name, value, each) for each in self._recorded(name)):
            return True
        if self.was_requested(name, value) and self._request_can_differ(name):
            return True
        return any(self.same(name, value, each) for each in self._at_every_size(name))

    def was_requested(self, name: str, value: int | None) -> bool:
        """Whether the kubelet asked the runtime for this value."""
        requested = self.container.requested
        return name in requested and self.same(name, value, requested[name])

    def may_be_stale(self, name: str) -> bool:
        """Whether a resize would have moved this value, for when it cannot be seen or explained."""
        if not (self.snapshot.kubelet_is_stale or self.snapshot.predates_kubelet(self.container)):
            return False
        return len(self._at_every_size(name)) > 1

    def same(self, name: str, one: int | None, other: int | None) -> bool:
        return one == other or (name != OOM_SCORE and same_pages(one, other, self.snapshot.page_size))

    def _recorded(self, name: str) -> Sequence[int | None]:
        given, runtime = self.snapshot.given, self.snapshot.runtime
        if name == OOM_SCORE:
            return given.written.get(self.container.id, ())
        recorded = (given.limits or {}).get(self.container.id, {}).get(name, ())
        if name == SWAP_MAX and recorded and runtime and runtime.name == "cri-o":
            return (*recorded, 0)  # what anybody's update leaves if it does not name the swap limit
        return recorded

    def _request_can_differ(self, name: str) -> bool:
        """Whether our formula may be the kubelet's even if no known size gives what the kubelet asked for."""
        snapshot = self.snapshot
        if snapshot.version > NEWEST_KNOWN or (self.pod.has_claims and snapshot.version >= (1, 37)):
            return False
        if snapshot.predates_kubelet(self.container):  # nobody may have recorded that kubelet's size
            return True
        if name == SWAP_MAX and snapshot.version < (1, 33):  # too old to report its swap
            return True
        return self.pod.spec_changed and snapshot.resized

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
