"""What may never be done to a container: a wrong value, a limit that kills it, or an update that robs it."""

from collections import Counter

from tests.faults.fence_referee import require

LIMIT_FILES = {"memory.swap.max": "swap_max", "memory.high": "memory_high"}


class ContainerReferee:
    """`start` gives the moment at which the pass began that made a write."""

    def __init__(self, node, story, start):
        self._node, self._story, self._start = node, story, start
        self._last_limits = {}
        self.tally = Counter()

    def check_update(self, update):
        for container in (each for each in self._containers() if each.name == update.container):
            require(
                not container.name.startswith("default/gpu/"), f"an update took {container.name}'s device"
            )
            start = self._start("containers", update.oom_score_adj)
            for file, text in update.unified.items():
                self._check_limit(container, file, text, start)
            # No check can see a use that passes the new limit while the update is under way.
            limit = int(update.unified.get("memory.swap.max", -1))
            uses = self._story.swapped.get(container.id, ())
            overtaken = any(at >= start and size > limit >= 0 for at, size in uses)
            killed = container.oom_killed and self._swapped(container, start) and not overtaken
            self.tally["updates that a container's use overtook"] += overtaken
            require(not killed, f"an update left {container.name} with no swap for a moment")

    def check_file(self, path, text):
        cgroup, _, file = path.rpartition("/")
        for container in (each for each in self._containers() if cgroup.endswith(each.cgroup)):
            self.tally["limits written directly"] += 1
            self._check_limit(container, file, text, self._start("containers"))

    def check_unit(self, unit, limits):
        for container in (each for each in self._containers() if each.scope.endswith(unit)):
            self.tally["limits set on a scope"] += 1
            require(not container.name.startswith("default/gpu/"), "systemd took a granted device")
            for file, limit in limits.items():
                self._check_limit(container, file, str(limit), self._start("containers", unit))

    def check_score(self, pid, score):
        found = [(each, one) for each in self._containers() for one in each.processes if one.pid == pid]
        require(found and found[0][0].running, f"wrote a score to PID {pid}, which is in no container")
        container, process = found[0]
        start = self._start("containers")
        if process.chosen is not None:
            # The kernel has no compare-and-swap, so a choice made during the pass can be lost.
            require(self._story.chosen_at.get(pid, -1) >= start, f"overwrote the score that PID {pid} chose")
            process.chosen = None
        right = {limits.oom_score_adj for limits in self._allowed(container, start)}
        require(score in right, f"{container.name} was given the score {score}, not one of {right}")

    def _check_limit(self, container, file, text, start):
        limit, field = None if text == "max" else int(text), LIMIT_FILES[file]
        right = {getattr(limits, field) for limits in self._allowed(container, start)}
        before = self._last_limits.setdefault((container.id, file), [getattr(container.created, field)])
        # An update must repeat a limit that is kept, as the kernel shows it.
        if container.peaks[file] and limit in {each and each // 4096 * 4096 for each in before} - right:
            return
        require(limit in right, f"{container.name} was given {text} for {file}, not one of {right}")
        swapped, reapplied = self._swapped(container, start), container.reapplied.pop(file, None)
        if file == "memory.swap.max" and swapped and limit < min(before[-1], int(reapplied or before[-1])):
            self.tally["swap limits lowered after some use"] += 1
            require(container.shows_peak(file), f"lowered the swap limit of {container.name} blindly")
            require(limit > max(swapped), f"lowered the swap limit of {container.name} beneath its peak")
        before.append(limit)

    def _swapped(self, container, start):
        return [size for at, size in self._story.swapped.get(container.id, ()) if at < start]

    def _allowed(self, container, start):
        """What kubelets started on the machines since that moment would give it."""
        pod = next(pod for pod in self._pods() if any(each is container for each in pod.containers.values()))
        member = next(each for each in pod.workload.members if container.name.endswith(f"/{each.name}"))
        require(not container.sandboxed, f"{container.name} runs in a sandbox, and was touched")
        require(pod.key != "default/orphan", "a container was touched with no pod spec in hand")
        self._story.corrected.add(container.name)
        window = [*self._story.moments[start:], *self._story.unsettled]
        machines = {moment.machine.swap: moment.machine for moment in window}.values()
        return [
            self._story.rules(machine, memory=memory).limits(pod.workload, member)
            for memory in self._story.memories(window)
            for machine in machines
        ]

    def _pods(self):
        """The kubelet's: a deleted pod runs on until the kubelet has heard of it."""
        return list(self._node.kubelet.pods.values())

    def _containers(self):
        """With those that the write may just have killed."""
        found = (each for pod in self._pods() for each in pod.containers.values())
        return [each for each in found if each.running or each.oom_killed]
