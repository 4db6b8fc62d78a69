"""Where a pod's volumes let it run, by the rules of the scheduler's volume plugins."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hotplug.model.placement import Placement, Requirement
from hotplug.planning.autoscaling.pods import NODE_NAME, NOTHING, Labels, Pod, Selector, matches

ClaimName = tuple[str, str]
"""A namespace and a name."""
NOWHERE: Placement = ((NOTHING,),)


class Needs(NamedTuple):
    """What an unbound claim asks of a volume."""

    size: int
    access_modes: frozenset[str]
    volume_mode: str
    selector: Selector


class Claim(NamedTuple):
    volume: str
    """Empty until it is bound."""
    storage_class: str = ""
    is_usable: bool = True
    """It is not while it is being deleted or bound, or once it has lost its volume."""
    is_for_one_pod: bool = False
    owner: str = ""
    selected_node: str = ""
    """Where its volume is being made."""
    needs: Needs | None = None


class Offer(NamedTuple):
    """A volume that no claim is bound to."""

    storage_class: str
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    labels: Labels
    reserved_for: ClaimName | None

    def suits(self, needs: Needs) -> bool:
        return self.size >= needs.size and self.volume_mode == needs.volume_mode


class Volume(NamedTuple):
    placement: Placement
    offer: Offer | None = None


@dataclass(frozen=True, kw_only=True)
class Storage:
    claims: Mapping[ClaimName, Claim] = field(default_factory=dict)
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    classes: Mapping[str, Placement | None] = field(default_factory=dict)
    """Where each makes a volume for a pod that has been given a node. None if it does not wait for that."""
    pods: Sequence[Pod] = ()

    def placements(self, pod: Pod) -> tuple[Placement, ...] | None:
        """Where each of the pod's volumes can be. None if the pod waits for one, whatever the nodes' size."""
        found = []
        for name in pod.claims:
            key = pod.namespace, name
            claim = self.claims.get(key)
            if claim is None or not claim.is_usable or (claim.is_for_one_pod and key in self._in_use):
                return None
            if name in pod.ephemeral_claims and claim.owner != pod.uid:
                return None
            if (where := self._where(key, claim)) is None:
                return None
            found.append(where)
        return tuple(found)

    def _where(self, key: ClaimName, claim: Claim) -> Placement | None:
        if claim.volume:
            return self.volumes[claim.volume].placement if claim.volume in self.volumes else None
        provisioned = self.classes.get(claim.storage_class)
        if provisioned is None:
            return None
        if claim.selected_node:  # no existing volume is considered then
            there = Requirement(NODE_NAME, "In", (claim.selected_node,))
            return tuple((*term, there) for term in provisioned or ((),))
        choices = [provisioned, *self._matching(key, claim)]
        return tuple(dict.fromkeys(term for each in choices for term in each)) if all(choices) else ()

    def _matching(self, key: ClaimName, claim: Claim) -> list[Placement]:
        """A volume that is reserved for the claim is the only one that it can get."""
        needs = claim.needs
        assert needs
        suitable = [each for each in self._offers.get(claim.storage_class, ()) if each[0].suits(needs)]
        reserved = [placement for offer, placement in suitable if offer.reserved_for == key]
        return reserved[:1] or [
            placement
            for offer, placement in suitable
            if not offer.reserved_for
            and needs.access_modes <= offer.access_modes
            and matches(needs.selector, offer.labels)
        ]

    @cached_property
    def _offers(self) -> Mapping[str, list[tuple[Offer, Placement]]]:
        by_class = defaultdict(list)
        for placement, offer in self.volumes.values():
            if offer:
                by_class[offer.storage_class].append((offer, placement))
        return by_class

    @cached_property
    def _in_use(self) -> frozenset[ClaimName]:
        return frozenset((pod.namespace, name) for pod in self.pods if pod.node for name in pod.claims)
