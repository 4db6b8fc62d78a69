"""The scheduler's filters that depend on other pods: required affinity, anti-affinity and spread."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from hotplug.model.placement import Requirement
from hotplug.planning.autoscaling.filters import LabelIndex, NodeFilters
from hotplug.planning.autoscaling.pods import AffinityTerm, Labels, Pod, SpreadConstraint, matches

_Domain = tuple[str, str]
"""A topology key, and a value of it."""


class Topology:
    """Where every pod is, those that a plan has placed included."""

    def __init__(self, pods: Iterable[Pod], filters: NodeFilters, namespaces: Mapping[str, Labels]) -> None:
        self.filters, self._namespaces = filters, namespaces
        self._pods: dict[str, LabelIndex[Pod]] = defaultdict(lambda: LabelIndex([]))
        self._repelling: dict[str | None, dict[AffinityTerm, list[str]]] = defaultdict(dict)
        """The nodes of the pods with each anti-affinity term, by a namespace that it names, or by None."""
        self._domains: dict[tuple[frozenset[str], str], int] = {}
        for pod in pods:
            if pod.node in filters.labels:
                self.add(pod)

    def add(self, pod: Pod) -> None:
        self._pods[pod.namespace].add(pod)
        for term in pod.spec.anti_affinity:
            for namespace in term.namespaces if term.namespace_selector is None else (None,):
                self._repelling[namespace].setdefault(term, []).append(pod.node)

    def covers(self, term: AffinityTerm, pod: Pod) -> bool:
        return self._reaches(term, pod.namespace) and matches(term.selector, pod.labels)

    def _reaches(self, term: AffinityTerm, namespace: str) -> bool:
        selector = term.namespace_selector
        return namespace in term.namespaces or (
            selector is not None and matches(selector, self._namespaces.get(namespace, {}))
        )

    def covered_by(self, term: AffinityTerm) -> Iterator[Pod]:
        for namespace in list(self._pods):
            if self._reaches(term, namespace):
                yield from self._pods[namespace].select(term.selector)

    def repelling(self, pod: Pod) -> Iterator[tuple[str, str]]:
        """The topology key and the node of each pod whose anti-affinity is against this one."""
        for namespace in (pod.namespace, None):
            for term, nodes in self._repelling[namespace].items():
                if self.covers(term, pod):
                    yield from ((term.topology_key, node) for node in nodes)

    def count_domains(self, nodes: frozenset[str], key: str) -> int:
        if (nodes, key) not in self._domains:
            self._domains[nodes, key] = len({self.filters.labels[name][key] for name in nodes})
        return self._domains[nodes, key]


@dataclass(slots=True)
class _Spread:
    constraint: SpreadConstraint
    nodes: frozenset[str]
    """Those whose pods count."""
    domains: int
    counts_itself: bool
    counts: Counter[str]
    least: int = 0

    def count(self, value: str) -> None:
        self.counts[value] += 1

    def settle(self) -> None:
        complete = len(self.counts) == self.domains >= self.constraint.min_domains
        self.least = min(self.counts.values()) if complete else 0

    def allows(self, labels: Labels) -> bool:
        value = labels.get(self.constraint.topology_key)
        return (
            value is not None
            and self.counts[value] + self.counts_itself - self.least <= self.constraint.max_skew
        )


class TopologyRules:
    """What the other pods mean for one pod, and for each of its replicas in turn."""

    def __init__(self, pod: Pod, topology: Topology) -> None:
        self._pod, self._topology, self._labels = pod, topology, topology.filters.labels
        self._barred: dict[str, set[str]] = defaultdict(set)
        self._wanted: set[_Domain] = set()
        terms = pod.spec.affinity
        self._attracts_itself = all(topology.covers(term, pod) for term in terms)
        for key, node in topology.repelling(pod):
            self._bar(key, node)
        for term in pod.spec.anti_affinity:
            for other in topology.covered_by(term):
                self._bar(term.topology_key, other.node)
        for other in topology.covered_by(terms[0]) if terms else ():
            # The scheduler counts a pod only if it meets every term.
            if all(topology.covers(term, other) for term in terms[1:]):
                self._want(other.node)
        self._spreads = [self._spread(each) for each in pod.spec.spread]

    def obstacle(self, node: str) -> str:
        labels = self._labels[node]
        for key, values in self._barred.items():
            if labels.get(key) in values:
                return "ruled out by pod anti-affinity"
        # The first pod of a group that attracts only itself may go anywhere.
        first = self._attracts_itself and not self._wanted
        for term in self._pod.spec.affinity:
            value = labels.get(term.topology_key)
            if value is None or not (first or (term.topology_key, value) in self._wanted):
                return "ruled out by pod affinity"
        for spread in self._spreads:
            if not spread.allows(labels):
                return "ruled out by topology spread"
        return ""

    def place(self, node: str) -> None:
        pod, topology = self._pod, self._topology
        for term in pod.spec.anti_affinity:
            if topology.covers(term, pod):
                self._bar(term.topology_key, node)
        if self._attracts_itself:
            self._want(node)
        for spread in self._spreads:
            if spread.counts_itself and spread.constraint.selector and node in spread.nodes:
                spread.count(self._labels[node][spread.constraint.topology_key])
                spread.settle()

    def _bar(self, key: str, node: str) -> None:
        if key in self._labels[node]:
            self._barred[key].add(self._labels[node][key])

    def _want(self, node: str) -> None:
        labels, keys = self._labels[node], (term.topology_key for term in self._pod.spec.affinity)
        self._wanted.update((key, labels[key]) for key in keys if key in labels)

    def _spread(self, constraint: SpreadConstraint) -> _Spread:
        pod, filters, key = self._pod, self._topology.filters, constraint.topology_key
        own = (Requirement(k, "In", (pod.labels[k],)) for k in constraint.match_label_keys if k in pod.labels)
        selector = (*constraint.selector, *own)
        nodes = filters.allowed_by((tuple(Requirement(c.topology_key, "Exists") for c in pod.spec.spread),))
        if constraint.honours_affinity and pod.spec.placement:
            nodes &= filters.allowed_by(pod.spec.placement)
        if constraint.honours_taints:
            nodes &= filters.tolerated_by(pod.spec.tolerations)
        spread = _Spread(
            constraint._replace(selector=selector),
            nodes,
            self._topology.count_domains(nodes, key),
            matches(selector, pod.labels),
            Counter(),
        )
        # Here, unlike anywhere else, the scheduler takes an empty selector to match no pod.
        peers = self._topology.covered_by(AffinityTerm(key, selector, (pod.namespace,))) if selector else ()
        for other in peers:
            if other.node in nodes and not other.terminating:
                spread.count(self._labels[other.node][key])
        spread.settle()
        return spread
