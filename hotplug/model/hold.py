"""A hold: the annotations that make the admission policy turn the kubelet's figures into ours."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.node_resources import REQUIRED_MATCH_KEYS, SWAP_FIELD, NodeResources

PREFIX = "hotplug.internal/"
BOOT_ID, STALE, TARGET, SWAP = (f"{PREFIX}{name}" for name in ("boot-id", "stale", "target", "swap"))
HOLD_ANNOTATIONS = (BOOT_ID, STALE, TARGET, SWAP)
POLICY_NAME = "hotplug-hold"


@dataclass(frozen=True, kw_only=True, slots=True)
class Hold:
    boot: str
    kubelet_reported: NodeResources
    target: NodeResources

    @classmethod
    def between(cls, *, boot: str, kubelet_reported: NodeResources, target: NodeResources) -> "Hold | None":
        """None when there is nothing to hold."""
        moved = target.changed_from(kubelet_reported)
        if not moved:
            return None
        return cls(
            boot=boot,
            # CPUs and memory are always matched, so that a kubelet restarted at any other size wins.
            kubelet_reported=kubelet_reported.only({*REQUIRED_MATCH_KEYS, *moved}),
            # The policy takes no empty list, which a change of swap alone would leave.
            target=target.only({REQUIRED_MATCH_KEYS[0], *moved}),
        )

    @classmethod
    def parse(cls, annotations: Mapping[str, str]) -> "Hold | None":
        """None if the annotations are missing or garbled."""
        try:
            kubelet_reported, target = _parse_list(annotations[STALE]), _parse_list(annotations[TARGET])
            if SWAP in annotations:
                old, new = (int(text) for text in annotations[SWAP].split(","))
                kubelet_reported, target = kubelet_reported | _swap(old), target | _swap(new)
            sound = target.keys() | set(REQUIRED_MATCH_KEYS) <= kubelet_reported.keys()
            return (
                cls(boot=annotations[BOOT_ID], kubelet_reported=kubelet_reported, target=target)
                if sound
                else None
            )
        except (KeyError, ValueError):
            return None

    def annotations(self) -> dict[str, str]:
        written = {
            BOOT_ID: self.boot,
            STALE: _format_list(self.kubelet_reported),
            TARGET: _format_list(self.target),
        }
        if SWAP_FIELD in self.target:
            # Apart from the lists, as swap is a number in nodeInfo and no quantity.
            written[SWAP] = f"{self.kubelet_reported[SWAP_FIELD].text},{self.target[SWAP_FIELD].text}"
        return written

    def without_swap(self) -> "Hold | None":
        kubelet_reported, target = self.kubelet_reported.without_swap(), self.target.without_swap()
        return (
            Hold(boot=self.boot, kubelet_reported=kubelet_reported, target=target)
            if target.changed_from(kubelet_reported)
            else None
        )

    def shows_in(self, resources: NodeResources) -> bool:
        return not (self.kubelet_reported | self.target).changed_from(resources)


def hold_patch(hold: Hold | None) -> dict[str, str | None]:
    """Every hold annotation, with None for those to remove."""
    return dict.fromkeys(HOLD_ANNOTATIONS) | (hold.annotations() if hold else {})


def _swap(amount: int) -> NodeResources:
    return NodeResources.parse({str(SWAP_FIELD): str(amount)})


def _format_list(resources: NodeResources) -> str:
    return ",".join(f"{key}={text}" for key, text in sorted(resources.without_swap().texts().items()))


def _parse_list(text: str) -> NodeResources:
    resources = NodeResources.parse(dict(entry.split("=") for entry in text.split(",")))
    if SWAP_FIELD in resources:
        raise ValueError(text)
    return resources
