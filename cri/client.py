"""The calls."""

from collections.abc import Mapping
from typing import Self

from cri import messages_pb2 as messages
from cri import wire
from cri.channel import Channel
from cri.errors import CriError
from cri.status import parse_status
from cri.values import CgroupDriver, Container, ContainerStatus, Sandbox, Version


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
        """Drop the connection. A later call makes a new one."""
        self._channel.close()

    def version(self) -> Version:
        """The runtime's name and release."""
        reply = self._channel.call("Version", messages.VersionRequest(version="v1"), messages.VersionResponse)
        return Version(reply.runtime_name, reply.runtime_version)

    def cgroup_driver(self) -> CgroupDriver | None:
        """The runtime's cgroup driver, or None if it does not say, as with containerd 1.7."""
        request = messages.RuntimeConfigRequest()
        try:
            reply = self._channel.call("RuntimeConfig", request, messages.RuntimeConfigResponse)
        except CriError as error:
            if error.code == "UNIMPLEMENTED":
                return None
            raise
        if not reply.HasField("linux"):  # Zero means systemd, so an empty reply would read as that.
            return None
        return "cgroupfs" if reply.linux.cgroup_driver == messages.CGROUPFS else "systemd"

    def running_containers(self) -> list[Container]:
        """Every container that is running now."""
        request = messages.ListContainersRequest(filter={"state": {"state": messages.CONTAINER_RUNNING}})
        containers = []
        for item in self._channel.call("ListContainers", request, messages.ListContainersResponse).containers:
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

    def sandboxes(self, sandbox_id: str | None = None) -> list[Sandbox]:
        """The sandbox with that ID, if there is one, or with no ID all of them.

        The whole list has the finished sandboxes too, and thousands of those can pass the limit of 16 MiB.
        """
        request = messages.ListPodSandboxRequest(filter={"id": sandbox_id} if sandbox_id else None)
        reply = self._channel.call("ListPodSandbox", request, messages.ListPodSandboxResponse)
        return [Sandbox(item.id, item.runtime_handler) for item in reply.items]

    def container_status(self, container_id: str, *, timeout: float | None = None) -> ContainerStatus:
        """One container's details. A `timeout` replaces the client's for this call."""
        request = messages.ContainerStatusRequest(container_id=container_id, verbose=True)
        reply = self._channel.call("ContainerStatus", request, messages.ContainerStatusResponse, timeout)
        return parse_status(reply)

    def update_container_resources(
        self, container_id: str, *, oom_score_adj: int | None = None, unified: Mapping[str, str]
    ) -> None:
        """Change a container's limits. `unified` maps cgroup v2 file names to values.

        Read them back: an OK proves nothing.
        """
        linux = messages.LinuxContainerResources(oom_score_adj=oom_score_adj, unified=unified)
        request = messages.UpdateContainerResourcesRequest(container_id=container_id, linux=linux)
        self._channel.call("UpdateContainerResources", request, messages.UpdateContainerResourcesResponse)
