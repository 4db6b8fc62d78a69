"""PodDisruptionBudgets, which a kubelet's credentials may not list."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

import msgspec

from hotplug.cluster.api import Api, ApiError, decode
from hotplug.model.pod import Pod
from hotplug.model.request import Budget


class _Term(msgspec.Struct):
    key: str
    operator: str
    values: list[str] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = (
            labels.get(self.key) in (self.values or ())
            if self.operator.endswith("In")
            else self.key in labels
        )
        return found == (self.operator in ("In", "Exists"))


class _Selector(msgspec.Struct, rename="camel"):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Term] | None = None

    def selects(self, labels: Mapping[str, str]) -> bool:
        terms = self.match_expressions or ()
        return (self.match_labels or {}).items() <= labels.items() and all(
            term.holds(labels) for term in terms
        )


class _Metadata(msgspec.Struct):
    name: str


class _Spec(msgspec.Struct):
    selector: _Selector | None = None


class _Status(msgspec.Struct, rename="camel"):
    disruptions_allowed: int = 0


class _Budget(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _List(msgspec.Struct):
    items: list[_Budget] | None = None


def shared_budgets(api: Api, pods: Sequence[Pod]) -> tuple[Budget, ...] | None:
    """Those that cover more than one of the running pods. None if these credentials may not list them."""
    found = []
    for namespace in sorted({pod.namespace for pod in pods}):
        try:
            listed = api.request("GET", f"/apis/policy/v1/namespaces/{quote(namespace)}/poddisruptionbudgets")
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        neighbours = [pod for pod in pods if pod.namespace == namespace and pod.running]
        for each in decode(listed, _List).items or ():
            selector, name = each.spec.selector, f"{namespace}/{each.metadata.name}"
            covered = tuple(pod.label for pod in neighbours if selector and selector.selects(pod.labels))
            if len(covered) > 1:
                found.append(Budget(name=name, allowed=each.status.disruptions_allowed, pods=covered))
    return tuple(found)
