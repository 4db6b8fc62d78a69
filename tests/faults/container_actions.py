"""What a schedule can do to the containers: they use their swap, and pods come and go all the time."""

import itertools

from hotplug.sim import Pod
from tests.faults.story import pick

_MOST_CHURN = 6


def use_swap(trial, n):
    """Every container that may swap uses a share of its limit, or in one form gives it all back."""
    for pod in trial.node.pods:
        for container in pod.containers.values():
            if container.running and not container.sandboxed:
                # A reload of systemd undoes a direct write, and may put back the limit that it began with.
                limit = min(container.read("memory.swap.max"), container.created.swap_max) // 4096 * 4096
                if size := limit * pick((0, 2, 20, 70, 100), n) // 100:
                    trial.story.swapped.setdefault(container.id, []).append((trial.story.now, size))
                container.use_swap(size)


def churn_pods(trial, _n):
    """For a while, each update of a container is followed at once by a new pod that needs one too."""
    node, arrivals = trial.node, itertools.count()

    def replace_pod(write):
        if write.kind == "cri" and (number := next(arrivals)) < _MOST_CHURN:
            with node.lock:
                if (name := f"churn-{number % 2}") in node.pods:
                    node.pods.delete(name)
                node.pods.add(Pod(name, requests={"memory": "16Mi"}))
                trial.story.note()

    node.on_write(replace_pod, until_healed=True)
