"""What the client returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

CgroupDriver = Literal["systemd", "cgroupfs"]


@dataclass(frozen=True, slots=True)
class Version:
    """The runtime's name, such as containerd or cri-o, and its release, as it spells them."""

    runtime_name: str
    runtime_version: str


@dataclass(frozen=True, slots=True)
class Sandbox:
    """A pod as the runtime knows it."""

    id: str
    runtime_handler: str
    """Empty for the runtime's default handler."""


@dataclass(frozen=True, slots=True)
class Container:
    """A listed container. The `pod_` fields are empty if the kubelet did not create it."""

    id: str
    sandbox_id: str
    name: str
    pod_uid: str
    pod_name: str
    pod_namespace: str


@dataclass(frozen=True, slots=True)
class ContainerStatus:
    """What the runtime knows of one container. A value that it does not give is None or empty."""

    id: str
    running: bool
    pid: int | None
    oom_score_adj: int | None
    """The value at creation. No update changes it."""
    runtime_type: str
    """Such as io.containerd.runc.v2; empty if the runtime does not say."""
    env_names: frozenset[str]
    """Names only, because the values hold secrets."""
    started_at: int
    """Nanoseconds since the epoch."""
    requested_oom_score_adj: int | None = None
    """What the kubelet asked for, before any NRI plugin. Only containerd says."""
    requested_unified: Mapping[str, str] = field(default_factory=dict, hash=False)
    has_host_hooks: bool = False
    """Whether its OCI spec has a prestart or createRuntime hook, which may have granted it devices."""
