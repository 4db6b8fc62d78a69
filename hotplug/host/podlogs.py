"""What the kubelet's log folders tell of the pods on this node."""

from hotplug.host.sysroot import Sysroot


def pod_names(sysroot: Sysroot) -> dict[str, str]:
    """`namespace/name` by UID, from the log folders: there may be no API server and no runtime to ask."""
    folders = (name.split("_") for name in sysroot.names("/var/log/pods"))
    return {parts[2]: f"{parts[0]}/{parts[1]}" for parts in folders if len(parts) == 3}
