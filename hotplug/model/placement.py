"""A pod's node selector and required node affinity, which a starting kubelet checks again."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return excess > 0 if self.operator == "Gt" else excess < 0


Placement = tuple[tuple[Requirement, ...], ...]
"""Alternatives, of which one must be met in full. None at all allows any node."""


def allows(placement: Placement, labels: Mapping[str, str]) -> bool:
    return not placement or any(all(each.met_by(labels) for each in term) for term in placement)
