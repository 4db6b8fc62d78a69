"""The resizes under way. Each is a resize reconciler in a thread of its own."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import structlog

from hotplug.cluster.api import Api
from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import HotplugError
from hotplug.model.resize import ResizePhase
from hotplug.planning.autoscaling.nodes import ClusterNode
from hotplug.planning.autoscaling.pods import Pod
from hotplug.planning.autoscaling.snapshot import Attempt, Resize
from hotplug.planning.resizing.options import Options, Result
from hotplug.resize.machines import MachineCache
from hotplug.resize.reconciler import ResizeReconciler
from hotplug.resize.store import ApiNodeStore

_WATCH_LAG = 60
_CRASHED = "hotplug has met a bug of its own. Please report it, with the traceback from the autoscaler's log."

log = structlog.get_logger()


@dataclass(eq=False, kw_only=True, slots=True)
class Job:
    node: str
    reconciler: ResizeReconciler
    attempt: Attempt
    began: float
    resumed: bool
    pods: dict[str, Pod] = field(default_factory=dict)
    cancelled: bool = False
    done: threading.Event = field(default_factory=threading.Event)
    result: Result | None = None
    ended_at: float | None = None
    """When the loop took its result."""


class Jobs:
    def __init__(
        self,
        api: Api,
        machines: MachineCache,
        options: Options,
        clock: ClusterClock,
        *,
        slow_after: float,
        ended: Callable[[Job], None],
    ) -> None:
        """`ended` is called in the job's own thread."""
        self._api, self._machines, self._options, self._clock = api, machines, options, clock
        self._slow_after, self._ended = slow_after, ended
        self._jobs: dict[str, Job] = {}

    def take_ended(self) -> list[Job]:
        """Those that have ended since the last call."""
        ended = [job for job in self._jobs.values() if job.result and job.ended_at is None]
        for job in ended:
            job.ended_at = self._clock.uptime()
        return ended

    def attempts(self, nodes: Sequence[ClusterNode]) -> dict[str, Attempt]:
        """A job counts until the watch has shown its last write, which came after the Node's new capacity."""
        scalings = {each.name: each.scaling for each in nodes if each.name in self._jobs}
        for name, job in list(self._jobs.items()):
            if job.ended_at is None:
                continue
            scaling, progress = scalings.get(name), job.reconciler.progress
            seen, last = scaling.resize if scaling else None, progress.record
            shown = (
                not (scaling and last)
                or progress.lost
                or (seen and seen.status.renewed >= last.status.renewed)
            )
            if shown or self._clock.uptime() - job.ended_at > _WATCH_LAG:
                del self._jobs[name]
        return {
            name: replace(job.attempt, slow=self._is_slow(job), ended=job.ended_at is not None)
            for name, job in self._jobs.items()
        }

    def start(self, step: Resize) -> None:
        """Begin the resize, or give the one that is running its larger target."""
        facts = {"node": step.node, "size": str(step.attempt.start), "to": str(step.attempt.to)}
        labels = [pod.label for pod in step.pods]
        if step.causes or step.donates_to:
            facts["why"] = ", ".join(step.causes) or f"its host is too short for {step.donates_to} to grow"
        if job := self._jobs.get(step.node):
            log.info("new target", **facts, pods=labels)
            job.attempt = step.attempt
            job.reconciler.retarget(step.wanted)
        else:
            verb = "growing" if step.attempt.grows else "shrinking"
            log.info("picking up" if step.resumed else verb, **facts, pods=labels)
            job = self._jobs[step.node] = self._job(step)
            threading.Thread(target=self._run, args=(job,), name=step.node, daemon=True).start()
        job.pods |= {pod.uid: pod for pod in step.pods}

    def cancel_shrink(self, node: str, why: str) -> None:
        job = self._jobs[node]
        if not (job.cancelled or job.resumed):  # one that is resumed is being undone already
            job.cancelled = True
            job.reconciler.cancel(why)
            log.info("cancelling the shrink", node=node, why=why)

    def cancel_shrinks(self, why: str) -> None:
        """For when nobody would notice a pod that needs the room."""
        for job in self._jobs.values():
            if not job.attempt.grows:
                job.reconciler.cancel(why)

    def stop(self, patience: float) -> None:
        """End each at its next safe point. What is left, the next leader picks up."""
        since = self._clock.stopwatch()
        for job in self._jobs.values():
            job.reconciler.cancel("the autoscaler is stopping")
        for job in self._jobs.values():
            job.done.wait(max(0, patience - since()))

    def _job(self, step: Resize) -> Job:
        reconciler = ResizeReconciler(
            step.node,
            step.wanted,
            self._options,
            store=ApiNodeStore(self._api, step.node),
            machines=self._machines,
            clock=self._clock,
            say=lambda text: log.info("progress", node=step.node, step=text),
        )
        return Job(
            node=step.node,
            reconciler=reconciler,
            attempt=step.attempt,
            began=step.attempt.since,
            resumed=step.resumed,
        )

    def _is_slow(self, job: Job) -> bool:
        progress = job.reconciler.progress
        checks = progress.phase is ResizePhase.CHECKING and (progress.claimed or not progress.rival)
        unheard = progress.phase is ResizePhase.WAITING and progress.daemon_unheard
        return (checks or unheard) and job.reconciler.elapsed - progress.within.entered > self._slow_after

    def _run(self, job: Job) -> None:
        try:
            job.result = job.reconciler.run()
        except Exception as error:  # a bug puts one node in backoff, like any other failure
            log.exception("resize crashed", node=job.node)
            job.result = Result(node=job.node, error=HotplugError(str(error)), cause=_CRASHED)
        self._ended(job)
        job.done.set()
