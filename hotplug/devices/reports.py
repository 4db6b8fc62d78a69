"""Pods, cut down to what startup slots need."""

from hotplug.cluster import pod_wire as v1
from hotplug.cluster.api import decode
from hotplug.devices.starting import Place, PodReport, Run


def read_report(raw: bytes) -> PodReport:
    wire = decode(raw, v1.Pod)
    spec, status = wire.spec, wire.status
    label = f"{wire.metadata.namespace}/{wire.metadata.name}"
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    statuses = status.container_statuses + status.init_container_statuses
    ready = any(each.type == "Ready" and each.status == "True" for each in status.conditions or ())
    return PodReport(
        label=label,
        marks=frozenset((name, each.name) for each in spec.containers + sidecars for name in _extended(each)),
        init_marks=frozenset(
            name for each in spec.init_containers if each not in sidecars for name in _extended(each)
        ),
        ready=frozenset(_bare(each.id) for each in statuses if ready and each.ready),
        exited=tuple(
            # A container that could not be started at all has 1970 for its start.
            Run(
                _bare(end.id),
                Place(label, each.name),
                max(v1.read_time(end.started_at), 0) or v1.read_time(end.finished_at),
            )
            for each in statuses
            for end in (each.state.terminated, each.last_state.terminated)
            if end
        ),
        terminating=wire.metadata.deletion_timestamp is not None,
    )


def _extended(container: v1.Container) -> list[str]:
    limits = container.resources.limits or {}
    return [name for name, amount in limits.items() if "/" in name and str(amount) != "0"]


def _bare(container_id: str) -> str:
    return container_id.rpartition("://")[2]
