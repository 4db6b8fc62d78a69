"""What the contract asks of a node. The simulated one and the real one each fill in the blanks."""

import abc
import contextlib
from pathlib import Path

import cri


class ContractNode(abc.ABC):
    name: str
    sockets: Path
    """A directory that holds the node's run/systemd/private and run/containerd/containerd.sock."""

    @abc.abstractmethod
    def request(self, method, path, body=None):
        """An API call with the kubelet's credentials; gives the HTTP code and the body."""

    @abc.abstractmethod
    def read(self, path):
        """A file's text, stripped."""

    @abc.abstractmethod
    def write(self, path, text): ...

    @abc.abstractmethod
    def add_pod(self, name, requests=None, limits=None, *, bound=False):
        """A pod with one container, `main`. `bound` goes round the scheduler."""

    @abc.abstractmethod
    def grow(self):
        """Adds a CPU and 2 GiB, online."""

    @abc.abstractmethod
    def add_swap(self): ...

    @abc.abstractmethod
    def let_kubelet_write(self):
        """Returns when the kubelet, having seen figures that are not its own, has tried to take them back."""

    @abc.abstractmethod
    def restart_kubelet(self): ...

    @abc.abstractmethod
    def reload_systemd(self): ...

    @abc.abstractmethod
    def set_policy(self, state):
        """`current`, `older` or `absent`."""

    @abc.abstractmethod
    def wait_for(self, check): ...

    def get(self):
        return self.request("GET", f"/api/v1/nodes/{self.name}")[1]

    def patch(self, body, *, path="/status"):
        code, answer = self.request("PATCH", f"/api/v1/nodes/{self.name}{path}", body)
        assert code == 200, answer
        return answer

    def pod_status(self, name):
        _, pods = self.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={self.name}")
        return next((pod["status"] for pod in pods["items"] if pod["metadata"]["name"] == name), {})

    def wait_running(self, *names):
        self.wait_for(lambda: all(self.pod_status(name).get("phase") == "Running" for name in names))

    def runtime(self):
        return contextlib.closing(cri.Client(f"{self.sockets}/run/containerd/containerd.sock", timeout=60))

    def container(self, pod):
        """The runtime's status of a pod's container."""
        with self.runtime() as runtime:
            (found,) = (each for each in runtime.running_containers() if each.pod_name == pod)
            return runtime.container_status(found.id)

    def values(self, pod):
        """The OOM score and swap limit of a pod's container."""
        pid = self.container(pod).pid
        cgroup = "/sys/fs/cgroup" + self.read(f"/proc/{pid}/cgroup").removeprefix("0::")
        assert str(pid) in self.read(f"{cgroup}/cgroup.procs").split()
        return int(self.read(f"/proc/{pid}/oom_score_adj")), int(self.read(f"{cgroup}/memory.swap.max"))

    def kubepods(self):
        names = ("memory.max", "cpu.weight", "cpuset.cpus")
        return tuple(self.read(f"/sys/fs/cgroup/kubepods.slice/{name}") for name in names)

    def meminfo(self):
        """MemTotal and SwapTotal in bytes."""
        kib = {line.split()[0]: int(line.split()[1]) for line in self.read("/proc/meminfo").splitlines()}
        return kib["MemTotal:"] * 1024, kib["SwapTotal:"] * 1024
