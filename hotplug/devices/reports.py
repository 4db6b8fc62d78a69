"""Pod objects on the wire, cut down to what startup slots need."""

from datetime import datetime

import msgspec

from hotplug.cluster.api import decode
from hotplug.devices.starting import Place, PodReport, Run


class _Resources(msgspec.Struct):
    limits: dict[str, str | int] = {}


class _Container(msgspec.Struct, rename="camel"):
    name: str
    resources: _Resources = msgspec.field(default_factory=_Resources)
    restart_policy: str = ""

    @property
    def extended(self) -> list[str]:
        return [name for name, amount in self.resources.limits.items() if "/" in name and str(amount) != "0"]


class _Exit(msgspec.Struct, rename="camel"):
    id: str = msgspec.field(default="", name="containerID")
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(msgspec.Struct):
    terminated: _Exit | None = None


class _ContainerStatus(msgspec.Struct, rename="camel"):
    name: str
    id: str = msgspec.field(default="", name="containerID")
    ready: bool = False
    state: _State = msgspec.field(default_factory=_State)
    last_state: _State = msgspec.field(default_factory=_State)


class _Condition(msgspec.Struct):
    type: str
    status: str


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str = "default"
    deletion_timestamp: str | None = None


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container] = []
    init_containers: list[_Container] = []


class _Status(msgspec.Struct, rename="camel"):
    conditions: list[_Condition] = []
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def read_report(raw: bytes) -> PodReport:
    wire = decode(raw, _Pod)
    spec, status = wire.spec, wire.status
    label = f"{wire.metadata.namespace}/{wire.metadata.name}"
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    statuses = status.container_statuses + status.init_container_statuses
    ready = _Condition("Ready", "True") in status.conditions
    return PodReport(
        label=label,
        marks=frozenset((name, each.name) for each in spec.containers + sidecars for name in each.extended),
        init_marks=frozenset(
            name for each in spec.init_containers if each not in sidecars for name in each.extended
        ),
        ready=frozenset(_bare(each.id) for each in statuses if ready and each.ready),
        exited=tuple(
            # A container that could not be started at all has 1970 for its start.
            Run(
                _bare(end.id),
                Place(label, each.name),
                max(_time(end.started_at), 0) or _time(end.finished_at),
            )
            for each in statuses
            for end in (each.state.terminated, each.last_state.terminated)
            if end
        ),
        terminating=wire.metadata.deletion_timestamp is not None,
    )


def _bare(container_id: str) -> str:
    return container_id.rpartition("://")[2]


def _time(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
