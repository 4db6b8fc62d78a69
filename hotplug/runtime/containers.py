"""The running containers: the runtime says which there are, and the kernel what they have."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

import cri
from hotplug.host.sysroot import Sysroot
from hotplug.model.changes import limit_value, same_pages
from hotplug.model.errors import HotplugError
from hotplug.model.pod import OOM_SCORE, SWAP_MAX, Container, Runtime
from hotplug.planning.containers.plan import Update
from hotplug.runtime import cgroup


class RuntimeFailure(HotplugError):  # noqa: N818 - RuntimeError is taken
    pass


@dataclass(frozen=True, slots=True)
class _Origin:
    """What never changes in a container's life, and so is asked for once."""

    container: Container
    pid: int


def label(listed: cri.Container) -> str:
    return f"{listed.pod_namespace}/{listed.pod_name}/{listed.name}"


class Containers:
    def __init__(self, sysroot: Sysroot, endpoint: str, client: cri.Client) -> None:
        self.endpoint = endpoint
        self._sysroot = sysroot
        self._client = client
        self._origins: dict[str, _Origin] = {}
        self._handlers: Mapping[str, str] = {}
        self._index = cache(partial(cgroup.by_container_id, sysroot))

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except cri.CriError as error:
            raise RuntimeFailure(
                f"cannot reach the container runtime at {self.endpoint} ({error.code}). "
                "Start it, or check --cri-endpoint."
            ) from None

    def runtime(self) -> Runtime:
        with self._reaching():
            version = self._client.version()
        return Runtime(version.runtime_name, version.runtime_version)

    def running(self) -> list[cri.Container]:
        with self._reaching():
            listed = self._client.running_containers()
            if any(each.sandbox_id not in self._handlers for each in listed):
                self._handlers = {each.id: each.runtime_handler for each in self._client.sandboxes()}
        self._origins = {each.id: self._origins[each.id] for each in listed if each.id in self._origins}
        self._index.cache_clear()
        return listed

    def knows(self, container_id: str) -> bool:
        """Whether it can be inspected with no call to the runtime."""
        return container_id in self._origins

    def inspect(self, listed: cri.Container, files: Collection[str]) -> Container | None:
        """None if it has gone."""
        origin = self._origins.get(listed.id) or self._ask(listed)
        if origin is None:
            return None
        container, sysroot = origin.container, self._sysroot
        if container.cgroup is None:
            return None if self._has_ended(origin) else container
        scores = cgroup.read_scores(sysroot, container.cgroup)
        if not scores:
            if cgroup.pids(sysroot, container.cgroup):
                raise RuntimeFailure("its processes are not in /proc")
            del self._origins[listed.id]
            lives = cgroup.locate(sysroot, origin.pid, listed.id, self._index)
            return replace(container, cgroup=None) if lives and not self._has_ended(origin) else None
        usual = (container.created_score, scores.get(origin.pid))
        return replace(
            container,
            scores=scores,
            inheritors=cgroup.inheritors(sysroot, scores, main=origin.pid, usual=usual),
            limits=cgroup.read_limits(sysroot, container.cgroup, files),
        )

    def _has_ended(self, origin: _Origin) -> bool:
        return bool(origin.pid) and cgroup.has_ended(
            self._sysroot, origin.pid, origin.container.id, self._index
        )

    def _ask(self, listed: cri.Container) -> _Origin | None:
        try:
            status = self._client.container_status(listed.id)
        except cri.CriError as error:
            if error.not_found:
                return None
            raise RuntimeFailure(str(error)) from None
        if not status.running:
            return None
        if listed.sandbox_id not in self._handlers:
            raise RuntimeFailure("the runtime does not list its sandbox")
        requested = {name: int(text) for name, text in status.requested_unified.items() if text.isdecimal()}
        if status.requested_oom_score_adj is not None:
            requested[OOM_SCORE] = status.requested_oom_score_adj
        container = Container(
            id=listed.id,
            pod_uid=listed.pod_uid,
            name=listed.name,
            label=label(listed),
            handler=self._handlers[listed.sandbox_id],
            runtime_type=status.runtime_type,
            shares_cpus="OPENSHIFT_SHARED_CPUS" in status.env_names,
            started_at=status.started_at / 1e9,
            created_score=status.oom_score_adj,
            requested=requested,
            cgroup=cgroup.locate(self._sysroot, status.pid, listed.id, self._index) if status.pid else None,
        )
        origin = _Origin(container, status.pid or 0)
        if container.cgroup or container.handler:  # else the read may only have been unlucky: ask again
            self._origins[listed.id] = origin
        return origin

    def write_scores(self, update: Update) -> None:
        """Today's runtimes accept a score and drop it."""
        if update.container.cgroup and update.score is not None:
            cgroup.write_scores(
                self._sysroot,
                update.container.cgroup,
                update.score,
                known=update.container.scores,
                replaces=update.replaces,
                stale=update.stale_scores,
            )

    def send(self, update: Update, *, page_size: int) -> None:
        """Raises HotplugError unless the kernel then shows every limit sent, or the container has gone."""
        container, failure = update.container, None
        if (group := container.cgroup) is None:
            return
        # An update resets the limits that it leaves out: CRI-O's to no swap, containerd's to the kubelet's.
        # The CPU and memory figures stay out. Zero keeps them, and an echo could undo an in-place resize.
        others = {SWAP_MAX, *container.limits} - update.limits.keys()
        limits = {**cgroup.read_limits(self._sysroot, group, others), **update.limits}
        try:
            self._client.update_container_resources(
                container.id,
                oom_score_adj=update.score
                if update.replaces or update.score in container.scores.values()
                else None,
                unified={name: str(limit_value(limit)) for name, limit in limits.items()},
            )
        except cri.CriError as error:
            failure = None if error.not_found else str(error)
        for name, found in cgroup.read_limits(self._sysroot, group, limits).items():
            if not failure and not same_pages(found, limits[name], page_size):
                failure = f"the runtime answered OK, but {name} is still {limit_value(found)}"
        if failure and cgroup.pids(self._sysroot, group):
            raise RuntimeFailure(failure)
