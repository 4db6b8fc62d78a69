"""The part of cri-api's runtime/v1/api.proto that the client speaks."""

from cri.schema import build_messages

SERVICE = "runtime.v1.RuntimeService"
METHODS = (
    "Version",
    "RuntimeConfig",
    "ListPodSandbox",
    "ListContainers",
    "ContainerStatus",
    "UpdateContainerResources",
)

CONTAINER_RUNNING = 1
CONTAINER_EXITED = 2
DRIVER_SYSTEMD = 0
DRIVER_CGROUPFS = 1

POD_UID_LABEL = "io.kubernetes.pod.uid"
POD_NAME_LABEL = "io.kubernetes.pod.name"
POD_NAMESPACE_LABEL = "io.kubernetes.pod.namespace"

messages = build_messages(
    "runtime.v1",
    {
        "VersionRequest": {1: "version"},
        "VersionResponse": {1: "version", 2: "runtime_name", 3: "runtime_version", 4: "runtime_api_version"},
        "RuntimeConfigRequest": {},
        "RuntimeConfigResponse": {1: "linux LinuxRuntimeConfiguration"},
        "LinuxRuntimeConfiguration": {1: "cgroup_driver enum"},
        "ListPodSandboxRequest": {},
        "ListPodSandboxResponse": {1: "items []PodSandbox"},
        "PodSandbox": {1: "id", 7: "runtime_handler"},
        "ListContainersRequest": {1: "filter ContainerFilter"},
        "ListContainersResponse": {1: "containers []Container"},
        "ContainerFilter": {2: "state ContainerStateValue"},
        "ContainerStateValue": {1: "state enum"},
        "Container": {
            1: "id",
            2: "pod_sandbox_id",
            3: "metadata ContainerMetadata",
            6: "state enum",
            8: "labels map",
        },
        "ContainerMetadata": {1: "name", 2: "attempt uint32"},
        "ContainerStatusRequest": {1: "container_id", 2: "verbose bool"},
        "ContainerStatusResponse": {1: "status ContainerStatus", 2: "info map"},
        "ContainerStatus": {
            1: "id",
            3: "state enum",
            5: "started_at int64",
            16: "resources ContainerResources",
        },
        "ContainerResources": {1: "linux LinuxContainerResources"},
        "LinuxContainerResources": {
            4: "memory_limit_in_bytes int64",
            5: "oom_score_adj int64",
            9: "unified map",
        },
        "UpdateContainerResourcesRequest": {1: "container_id", 2: "linux LinuxContainerResources"},
        "UpdateContainerResourcesResponse": {},
    },
)
