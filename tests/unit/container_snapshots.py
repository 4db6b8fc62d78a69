"""A snapshot for the containers' planner. The figures are a real node's, before and after a 2 GiB DIMM."""

from hotplug.model.kubelet import KubeletConfig
from hotplug.model.pod import Container, ContainerSpec, Pod, Runtime
from hotplug.model.state import SizeHistory
from hotplug.planning.containers.snapshot import ContainerSnapshot

MI = 1 << 20
BEFORE = {"cpu": 2000, "memory": 2000490496, "swap": 2147479552}
AFTER = BEFORE | {"memory": 4147974144}
POD = Pod(
    name="web",
    uid="u",
    qos="Burstable",
    containers=(ContainerSpec(name="main", requests={"memory": 512 * MI}, memory_limit=1024 * MI),),
)
CONTAINER = Container(
    id="c",
    pod_uid="u",
    name="main",
    label="default/web/main",
    created_score=732,
    cgroup="/c",
    scores={1: 732},
    limits={"memory.swap.max": 576315392},
    peaks={"memory.swap.max": 0},
)
CONTAINERD = Runtime("containerd", "1.7.24")


def snapshot_of(*, size=AFTER, earlier=(), **changes):
    history = SizeHistory(memory=tuple({BEFORE["memory"], size["memory"], *earlier}), swap=(size["swap"],))
    fields = {
        "kubelet_size": BEFORE,
        "page_size": 4096,
        "config": KubeletConfig(limited_swap=True),
        "version": (1, 34),
        "runtime": CONTAINERD,
        "pods": {"u": POD},
        "containers": [CONTAINER],
    }
    return ContainerSnapshot(size=size, history=history, **fields | changes)
