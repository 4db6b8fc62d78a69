"""The running containers: the runtime says which there are, and the kernel what they have.

This is the containers' loop's one way to the outside. It decides nothing. A runtime's OK proves nothing, so
every change is read back from the kernel.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import cri
from hotplug.host.cgroups import set_unit_limits
from hotplug.host.sysroot import Sysroot
from hotplug.host.systemd import Systemd
from hotplug.model.changes import limit_value, same_pages
from hotplug.model.errors import HotplugError
from hotplug.model.pod import OOM_SCORE, SWAP_MAX, Container, Runtime
from hotplug.planning.containers.hazards import has_runc_shim, is_telling_variable
from hotplug.planning.containers.snapshot import UnreadContainer
from hotplug.planning.containers.steps import (
    SetLimits,
    SetUnitLimits,
    UpdateContainer,
    WriteLimits,
    WriteScores,
)
from hotplug.runtime import cgroup, limits, scores
from hotplug.runtime.status import Description, StatusReader


class RuntimeFailure(HotplugError):  # noqa: N818 - RuntimeError is taken
    pass


class OutdatedStepError(Exception):
    """A container's use has risen since the snapshot, so the step may no longer be safe."""


class Containers:
    def __init__(self, sysroot: Sysroot, endpoint: str, client: cri.Client, systemd: Systemd) -> None:
        self.endpoint = endpoint
        self._sysroot = sysroot
        self._client, self._systemd = client, systemd
        self._statuses = StatusReader(client)
        self._described: dict[str, Container] = {}
        self._index = cache(partial(cgroup.by_container_id, sysroot))

    def close(self) -> None:
        self._statuses.cancel()
        self._client.close()

    def runtime(self) -> Runtime:
        with self._reaching():
            version = self._client.version()
        return Runtime(version.runtime_name, version.runtime_version)

    def read_all(
        self, files: Collection[str], *, failed: Collection[str], in_backoff: Collection[str], wait: float
    ) -> tuple[list[Container], list[UnreadContainer]]:
        """Every running container, with these cgroup `files`. The runtime is asked about each only once."""
        with self._reaching():
            listed = self._client.running_containers()
        self._index.cache_clear()
        self._described = {each.id: self._described[each.id] for each in listed if each.id in self._described}
        to_ask = [each for each in listed if each.id not in self._described and each.id not in in_backoff]
        answers = self._statuses.read(to_ask, failed=failed, wait=wait)
        found, unread = [], []
        for each in listed:
            try:
                if each.id in answers:
                    self._take_answer(each, answers[each.id])
                elif each.id not in self._described:
                    unread.append(UnreadContainer(each.id, _label(each)))
                if each.id in self._described and (container := self._inspect(each.id, files)):
                    found.append(container)
            except HotplugError as error:
                unread.append(UnreadContainer(each.id, _label(each), str(error)))
        return found, unread

    def write_scores(self, step: WriteScores) -> None:
        container = step.container
        scores.write_scores(
            self._sysroot,
            _cgroup(container),
            step.score,
            known=container.scores,
            replaces=step.replaces,
            stale=step.stale_scores,
        )

    def write_limits(self, step: WriteLimits) -> None:
        group = _cgroup(step.container)
        with self._setting(step, step.limits):
            limits.write_limits(self._sysroot, group, step.limits)

    def set_unit_limits(self, step: SetUnitLimits) -> None:
        group = _cgroup(step.container)
        with self._setting(step, step.limits):
            texts = {name: str(limit_value(limit)) for name, limit in step.limits.items()}
            set_unit_limits(self._systemd, group, texts)
            limits.write_limits(self._sysroot, group, step.limits)

    def update(self, step: UpdateContainer) -> None:
        # An update resets the limits that it leaves out: CRI-O's to no swap, containerd's to the kubelet's.
        # The CPU and memory figures stay out. Zero keeps them, and an echo could undo an in-place resize.
        others = {SWAP_MAX, *step.container.limits} - step.limits.keys()
        sent = {**limits.read_limits(self._sysroot, _cgroup(step.container), others), **step.limits}
        unified = {name: str(limit_value(limit)) for name, limit in sent.items()}
        with self._setting(step, sent):
            try:
                self._client.update_container_resources(
                    step.container.id, oom_score_adj=step.score, unified=unified
                )
            except cri.CriError as error:
                if not error.not_found:
                    raise RuntimeFailure(str(error)) from None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except cri.CriError as error:
            if error.code not in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNIMPLEMENTED"):
                raise RuntimeFailure(
                    f"the container runtime failed ({error}).", cure="Read its log."
                ) from None
            raise RuntimeFailure(
                f"cannot reach the container runtime at {self.endpoint} ({error.code}).",
                cure="Start it, or check --cri-endpoint.",
            ) from None

    @contextmanager
    def _setting(self, step: SetLimits, wanted: Mapping[str, int | None]) -> Iterator[None]:
        """Checks the step's condition before, and the kernel's limits after. A container may have gone."""
        sysroot, group = self._sysroot, _cgroup(step.container)
        for name, most in step.peaks_at_most.items():
            peak = limits.read_peak(sysroot, group, name)
            if peak is None or peak > most:
                raise OutdatedStepError
        try:
            yield
            for name, found in limits.read_limits(sysroot, group, wanted).items():
                if not same_pages(found, wanted[name], step.page_size):
                    raise RuntimeFailure(f"the change was accepted, but {name} is still {limit_value(found)}")
        except HotplugError:
            if cgroup.pids(sysroot, group):
                raise

    def _take_answer(self, listed: cri.Container, answer: Description | cri.CriError) -> None:
        """A container that has ended stays undescribed."""
        if isinstance(answer, cri.CriError):
            if answer.not_found:
                return
            raise RuntimeFailure(str(answer))
        status, sandbox = answer
        if not status.running:
            return
        if sandbox is None:
            raise RuntimeFailure("the runtime does not list its sandbox")
        requested = {name: int(text) for name, text in status.requested_unified.items() if text.isdecimal()}
        if status.requested_oom_score_adj is not None:
            requested[OOM_SCORE] = status.requested_oom_score_adj
        self._described[listed.id] = Container(
            id=listed.id,
            pod_uid=listed.pod_uid,
            name=listed.name,
            label=_label(listed),
            pid=status.pid or 0,
            handler=sandbox.runtime_handler,
            runtime_type=status.runtime_type,
            # Only those that matter, as a pod can have thousands of variables for its Services.
            env_names=frozenset(filter(is_telling_variable, status.env_names)),
            has_hooks=status.has_host_hooks,
            started_at=status.started_at / 1e9,
            start_ticks=cgroup.start_ticks(self._sysroot, status.pid) if status.pid else None,
            created_score=status.oom_score_adj,
            requested=requested,
        )

    def _inspect(self, container_id: str, files: Collection[str]) -> Container | None:
        """None if it has gone."""
        sysroot, container = self._sysroot, self._described[container_id]
        if container.cgroup is None and container.pid:
            container = self._described[container_id] = self._located(container)
        if container.cgroup is None:
            return None if self._has_ended(container) else container
        if container.shares_process:
            found = scores.read_scores(sysroot, [container.pid])
            return replace(container, scores=found) if found else None
        return self._with_values(container, container.cgroup, files)

    def _with_values(self, container: Container, group: str, files: Collection[str]) -> Container | None:
        sysroot = self._sysroot
        found = scores.read_scores(sysroot, cgroup.pids(sysroot, group))
        if not found:
            if cgroup.pids(sysroot, group):
                raise RuntimeFailure("its processes are not in /proc")
            container = self._described[container.id] = replace(container, cgroup=None)
            lives = cgroup.locate(sysroot, container.pid, container.id, self._index)
            return container if lives and not self._has_ended(container) else None
        usual = (container.created_score, found.get(container.pid))
        current = limits.read_limits(sysroot, group, files)
        # A limit of zero cannot fall.
        peaks = {name: limits.read_peak(sysroot, group, name) for name in current if current[name] != 0}
        return replace(
            container,
            scores=found,
            inheritors=scores.inheritors(sysroot, found, main=container.pid, usual=usual),
            limits=current,
            peaks=peaks,
            swap_used=limits.swap_used(sysroot, group) if peaks.get(SWAP_MAX, 0) != 0 else 0,
        )

    def _located(self, container: Container) -> Container:
        group = cgroup.locate(self._sysroot, container.pid, container.id, self._index)
        if group or has_runc_shim(container):
            return replace(container, cgroup=group)
        group = cgroup.locate_in_pod(self._sysroot, container.pid, container.pod_uid)
        return replace(container, cgroup=group, shares_process=group is not None)

    def _has_ended(self, container: Container) -> bool:
        pid = container.pid
        return bool(pid) and cgroup.has_ended(self._sysroot, pid, container.id, self._index)


def _label(listed: cri.Container) -> str:
    return f"{listed.pod_namespace}/{listed.pod_name}/{listed.name}"


def _cgroup(container: Container) -> str:
    assert container.cgroup, "no step is planned for a container whose cgroup is unknown"
    return container.cgroup
