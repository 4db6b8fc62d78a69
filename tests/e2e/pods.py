"""Pod manifests for the lab's one image."""

IMAGE = "lab.local/busybox:1"
TWO_PROCESSES = "sleep 999999 & wait"


def container(name="main", requests=None, limits=None, script=TWO_PROCESSES, **fields):
    return {
        "name": name,
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "resources": {"requests": requests or {}, "limits": limits or {}},
        **fields,
    }


def pod(name, requests=None, limits=None, *, script=TWO_PROCESSES, metadata=None, **spec):
    """A pod with one container, `main`. Further keywords are fields of the pod's spec, `containers` too."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostNetwork": True,  # a network of its own would take the emulated guest seconds to set up
            "containers": [container("main", requests, limits, script)],
            **spec,
        },
    }


GUARANTEED = pod("guaranteed", limits={"cpu": "200m", "memory": "64Mi"})
BURSTABLE = pod("burstable", {"memory": "512Mi"}, {"memory": "1Gi"})
BEST_EFFORT = pod("best-effort")
SIDECAR = pod(
    "sidecar",
    {"memory": "256Mi"},
    initContainers=[container("side", {"memory": "32Mi"}, restartPolicy="Always")],
)
EVERY_CLASS = (GUARANTEED, BURSTABLE, BEST_EFFORT, SIDECAR)
# Fits only after a CPU and 2 GiB have been added.
BIG = pod("big", {"cpu": "2200m", "memory": "2Gi"})
