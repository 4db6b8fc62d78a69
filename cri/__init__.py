"""A small, typed client for the Container Runtime Interface, v1.

with Client("unix:///run/containerd/containerd.sock", timeout=5) as runtime:
    for container in runtime.running_containers():
        print(container.name, runtime.container_status(container.id).pid)
"""

from cri.client import Client
from cri.errors import CriError
from cri.values import CgroupDriver, Container, ContainerStatus, Sandbox, Version

__all__ = ["CgroupDriver", "Client", "Container", "ContainerStatus", "CriError", "Sandbox", "Version"]
