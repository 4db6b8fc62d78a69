"""What a command reports of its passes, or of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

from hotplug.model.changes import Change, KeptLimit, Skipped
from hotplug.model.errors import HotplugError
from hotplug.model.machine import CPU, MEMORY, ResourceList
from hotplug.model.node import FAILURES, Condition, Node, Problem, Reason
from hotplug.model.pod import Container
from hotplug.model.request import Response
from hotplug.model.resources import describe_move
from hotplug.reconcile.node import NodeResult


@dataclass(frozen=True, kw_only=True, slots=True)
class Report:
    node: Node | None
    kubelet_size: ResourceList
    actual: ResourceList
    conditions: tuple[Condition, ...]
    changes: tuple[Change, ...]
    skipped: tuple[Skipped, ...] = ()
    kept: tuple[KeptLimit, ...] = ()
    containers: Sequence[Container] = ()
    """Those that a plan has looked at."""
    problems: tuple[Problem, ...] = ()
    errors: tuple[HotplugError, ...] = ()

    @classmethod
    def of(cls, result: NodeResult, changes: tuple[Change, ...]) -> "Report":
        node, plan = result.snapshot.node, result.plan
        return cls(
            node=node,
            kubelet_size=plan.sizes.kubelet_size or (node.resources.size if node else {}),
            actual=plan.sizes.actual,
            conditions=plan.conditions,
            changes=changes,
            skipped=plan.skipped,
            problems=plan.problems,
            errors=tuple(result.errors),
        )

    @classmethod
    def of_answer(cls, node: Node, response: Response) -> "Report":
        """From what the daemon has put on the Node."""
        state, reported = node.current_state, node.kubelet_resources.size
        reasons = (reason for reason in Reason if reason == node.pending_reason)
        return cls(
            node=node,
            kubelet_size=reported,
            actual=reported | (state.size if state else {}),
            conditions=tuple(node.conditions.values()),
            changes=response.changes,
            problems=tuple(Problem(reason, node.pending_message) for reason in reasons),
        )

    @property
    def headline(self) -> str:
        node, before, actual = self.node, self.kubelet_size, self.actual
        if node is None:
            return "The Node cannot be read."
        if move := describe_move(before, actual):
            ways = {actual[name] > before[name] for name in (CPU, MEMORY) if actual[name] != before.get(name)}
            verb = "grown" if ways == {True} else "shrunk" if ways == {False} else "changed"
            return f"Node {node.name} has {verb} since its kubelet started: {move}"
        return f"Node {node.name} is the size that its kubelet measured."

    def raise_failure(self) -> None:
        if self.errors:
            raise self.errors[0]
        for problem in self.problems:
            if problem.reason in FAILURES:
                raise HotplugError(problem.message)
