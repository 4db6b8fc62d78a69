"""The kubelet is the oracle: what hotplug set must be what a kubelet started on this machine sets."""

from tests.e2e.api import PODS


def record(lab):
    """Every figure that hotplug answers for, as the API server and the kernel have it."""
    lab.wait_open()
    status, kernel = lab.node()["status"], lab.show()
    return {
        "capacity": status["capacity"],
        "allocatable": status["allocatable"],
        "swap": status["nodeInfo"].get("swap"),
        "kubepods": kernel["kubepods"],
        "containers": {
            name: {"oom": set(values["oom"]), "swap": values["swap"], "memory.high": values["memory.high"]}
            for name, values in kernel["containers"].items()
        },
    }


def wait_converged(lab, timeout=120):
    """Waits until `hotplug plan` finds nothing to do."""
    lab.wait_equal("an empty plan", lambda: lab.plan()["changes"], [], timeout)


def ask_kubelet(lab):
    """Stops hotplug, and records what a new kubelet gives the same pods.

    The Node and kubepods are removed first, so that no figure can be one that hotplug left behind.
    """
    pods = [item for item in lab.pods().values() if item["status"]["phase"] == "Running"]
    lab.run("systemctl stop 'hotplug*' kubelet")
    lab.api.delete(f"{PODS}?gracePeriodSeconds=0")
    lab.forget_node()
    lab.start_kubelet()
    lab.create(
        *({"metadata": {"name": item["metadata"]["name"]}, "spec": item["spec"]} for item in pods),
    )
    return record(lab)


def assert_matches_kubelet(lab, *, node=True, converged=False):
    """Ends a test: hotplug is stopped and the pods are new. `node=False` leaves the Node's figures out."""
    if not converged:
        wait_converged(lab)
    ours = record(lab)
    assert ours["containers"], "the comparison needs running pods"
    kubelets = ask_kubelet(lab)
    for key in ours if node else ("kubepods", "containers"):
        assert ours[key] == kubelets[key], f"{key}: hotplug set {ours[key]}, the kubelet {kubelets[key]}"
    return ours
