"""The names that the CRI sends beside its messages, which are in messages.proto."""

SERVICE = "runtime.v1.RuntimeService"
METHODS = (
    "Version",
    "RuntimeConfig",
    "ListPodSandbox",
    "ListContainers",
    "ContainerStatus",
    "UpdateContainerResources",
)

POD_UID_LABEL = "io.kubernetes.pod.uid"
POD_NAME_LABEL = "io.kubernetes.pod.name"
POD_NAMESPACE_LABEL = "io.kubernetes.pod.namespace"
