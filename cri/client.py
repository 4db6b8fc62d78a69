"""The calls."""

from collections.abc import Mapping
from typing import Self

from cri import wire
from cri.channel import Channel
from cri.errors import CriError
from cri.status import parse_status
from cri.values import CgroupDriver, Container, ContainerStatus, Sandbox, Version
from cri.wire import messages


class Client:
    """A runtime at `endpoint`, a unix:// URL or a bare path. Threads may share one client.

    Every call raises CriError if it fails, or takes over `timeout` seconds.
    """

    def __init__(self, endpoint: str, *, timeout: float) -> None:
        self._channel = Channel(endpoint.removeprefix("unix://"), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def version(self) -> Version:
        reply = self._channel.call("Version", messages.VersionRequest(version="v1"))
        return Version(reply.runtime_name, reply.runtime_version)

    def cgroup_driver(self) -> CgroupDriver | None:
        """None if the runtime does not say, as with containerd 1.7."""
        try:
            reply = self._channel.call("RuntimeConfig", messages.RuntimeConfigRequest())
        except CriError as error:
            if error.code == "UNIMPLEMENTED":
                return None
            raise
        if not reply.HasField("linux"):  # Zero means systemd, so an empty reply would read as that.
            return None
        return "cgroupfs" if reply.linux.cgroup_driver == wire.DRIVER_CGROUPFS else "systemd"

    def running_containers(self) -> list[Container]:
        request = messages.ListContainersRequest(filter={"state": {"state": wire.CONTAINER_RUNNING}})
        containers = []
        for item in self._channel.call("ListContainers", request).containers:
            labels = item.labels
            containers.append(
                Container(
                    id=item.id,
                    sandbox_id=item.pod_sandbox_id,
                    name=item.metadata.name,
                    pod_uid=labels.get(wire.POD_UID_LABEL, ""),
                    pod_name=labels.get(wire.POD_NAME_LABEL, ""),
                    pod_namespace=labels.get(wire.POD_NAMESPACE_LABEL, ""),
                )
            )
        return containers

    def sandboxes(self) -> list[Sandbox]:
        reply = self._channel.call("ListPodSandbox", messages.ListPodSandboxRequest())
        return [Sandbox(item.id, item.runtime_handler) for item in reply.items]

    def container_status(self, container_id: str) -> ContainerStatus:
        request = messages.ContainerStatusRequest(container_id=container_id, verbose=True)
        return parse_status(self._channel.call("ContainerStatus", request))

    def update_container_resources(
        self, container_id: str, *, oom_score_adj: int | None = None, unified: Mapping[str, str]
    ) -> None:
        """`unified` maps cgroup v2 file names to values. Read them back: an OK proves nothing."""
        linux = messages.LinuxContainerResources(oom_score_adj=oom_score_adj, unified=unified)
        request = messages.UpdateContainerResourcesRequest(container_id=container_id, linux=linux)
        self._channel.call("UpdateContainerResources", request)
