"""The scheduler's filters that depend on the node alone: selectors, node affinity and taints."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from hotplug.model.node import Taint
from hotplug.model.placement import Placement
from hotplug.planning.autoscaling.nodes import ClusterNode
from hotplug.planning.autoscaling.pods import Pod, Selector, Toleration, matches

T = TypeVar("T", Pod, ClusterNode)


class LabelIndex(Generic[T]):
    """Narrows a search by a selector, so that it need not try every pod or node of the cluster."""

    def __init__(self, items: list[T]) -> None:
        self._items: list[T] = items
        self._by_key: dict[str, dict[str | None, list[T]]] = {}

    def add(self, item: T) -> None:
        self._items.append(item)
        for key, by_value in self._by_key.items():
            by_value[item.labels.get(key)].append(item)

    def select(self, selector: Selector) -> list[T]:
        shortest = self._items
        for requirement in selector:
            if requirement.operator == "In":
                by_value = self._by_value(requirement.key)
                lists = [by_value.get(value, []) for value in dict.fromkeys(requirement.values)]
                if sum(map(len, lists)) < len(shortest):
                    shortest = [each for found in lists for each in found]
        return [each for each in shortest if matches(selector, each.labels)]

    def _by_value(self, key: str) -> Mapping[str | None, list[T]]:
        if key not in self._by_key:
            by_value = self._by_key[key] = defaultdict(list)
            for each in self._items:
                by_value[each.labels.get(key)].append(each)
        return self._by_key[key]


class NodeFilters:
    """Each answer is a set of names, worked out once for all the pods that ask the same."""

    def __init__(self, nodes: Sequence[ClusterNode]) -> None:
        self.labels = {node.name: node.labels for node in nodes}
        self._index = LabelIndex(list(nodes))
        self._by_taints: dict[tuple[Taint, ...], list[str]] = defaultdict(list)
        for node in nodes:
            self._by_taints[node.taints].append(node.name)
        self._allowed: dict[Placement, frozenset[str]] = {(): frozenset(self.labels)}
        self._tolerated: dict[tuple[Toleration, ...], frozenset[str]] = {}

    def allowed_by(self, placement: Placement) -> frozenset[str]:
        if placement not in self._allowed:
            self._allowed[placement] = frozenset(
                node.name for term in placement for node in self._index.select(term)
            )
        return self._allowed[placement]

    def tolerated_by(self, tolerations: tuple[Toleration, ...]) -> frozenset[str]:
        if tolerations not in self._tolerated:
            self._tolerated[tolerations] = frozenset(
                name
                for taints, names in self._by_taints.items()
                if all(any(each.tolerates(taint) for each in tolerations) for taint in taints)
                for name in names
            )
        return self._tolerated[tolerations]
