"""The running containers: the runtime says which there are, and the kernel what they have."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import cri
from hotplug.host.sysroot import Sysroot
from hotplug.model.changes import limit_value, same_pages
from hotplug.model.errors import HotplugError
from hotplug.model.pod import Container, Runtime
from hotplug.planning.containers.plan import Update
from hotplug.runtime import cgroup


class RuntimeFailure(HotplugError):  # noqa: N818 - RuntimeError is taken
    pass


@dataclass(frozen=True, slots=True)
class _Origin:
    """What never changes in a container's life, and so is asked for once."""

    handler: str
    runtime_type: str
    shares_cpus: bool
    created_score: int | None
    cgroup: str | None


def label(listed: cri.Container) -> str:
    return f"{listed.pod_namespace}/{listed.pod_name}/{listed.name}"


class Containers:
    def __init__(self, sysroot: Sysroot, endpoint: str, client: cri.Client) -> None:
        self.endpoint = endpoint
        self._sysroot = sysroot
        self._client = client
        self._origins: dict[str, _Origin] = {}
        self._handlers: Mapping[str, str] = {}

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
        return listed

    def inspect(self, listed: cri.Container, files: Collection[str]) -> Container | None:
        """None if it has gone."""
        origin = self._origins.get(listed.id) or self._ask(listed)
        if origin is None:
            return None
        scores = cgroup.read_scores(self._sysroot, origin.cgroup) if origin.cgroup else {}
        if origin.cgroup and not scores and not cgroup.pids(self._sysroot, origin.cgroup):
            return None
        return Container(
            id=listed.id,
            pod_uid=listed.pod_uid,
            name=listed.name,
            label=label(listed),
            handler=origin.handler,
            runtime_type=origin.runtime_type,
            shares_cpus=origin.shares_cpus,
            created_score=origin.created_score,
            cgroup=origin.cgroup,
            scores=scores,
            limits=cgroup.read_limits(self._sysroot, origin.cgroup, files) if origin.cgroup else {},
        )

    def _ask(self, listed: cri.Container) -> _Origin | None:
        try:
            status = self._client.container_status(listed.id)
        except cri.CriError as error:
            if error.not_found:
                return None
            raise RuntimeFailure(str(error)) from None
        if not status.running or listed.sandbox_id not in self._handlers:
            return None
        origin = _Origin(
            handler=self._handlers[listed.sandbox_id],
            runtime_type=status.runtime_type,
            shares_cpus="OPENSHIFT_SHARED_CPUS" in status.env_names,
            created_score=status.oom_score_adj,
            cgroup=cgroup.locate(self._sysroot, status.pid, listed.id) if status.pid else None,
        )
        if origin.cgroup or origin.handler:  # else the read may only have been unlucky: ask again
            self._origins[listed.id] = origin
        return origin

    def apply(self, update: Update, *, page_size: int) -> None:
        """Raises HotplugError unless the kernel then shows the new values, or the container has gone."""
        group, failure = update.container.cgroup, None
        if group is None:
            return
        if update.tell_runtime:
            unified = {name: str(limit_value(limit)) for name, limit in update.limits.items()}
            try:
                self._client.update_container_resources(
                    update.container.id, oom_score_adj=update.score, unified=unified
                )
            except cri.CriError as error:
                failure = None if error.not_found else str(error)
        # Today's runtimes accept the score and drop it.
        if update.score is not None and update.replaces:
            cgroup.write_scores(
                self._sysroot,
                group,
                known=update.container.scores,
                score=update.score,
                replaces=update.replaces,
            )
        for name, found in cgroup.read_limits(self._sysroot, group, update.limits).items():
            if not failure and not same_pages(found, update.limits[name], page_size):
                failure = f"the runtime answered OK, but {name} is still {limit_value(found)}"
        if failure and cgroup.pids(self._sysroot, group):
            raise RuntimeFailure(failure)
