"""A hold: the annotations that make the admission policy turn the kubelet's figures into ours."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.node_resources import ESSENTIAL_FIELDS, SWAP_FIELD, NodeResources

PREFIX = "hotplug.internal/"
BOOT_ID, STALE, TARGET, SWAP = (f"{PREFIX}{name}" for name in ("boot-id", "stale", "target", "swap"))
HOLD_ANNOTATIONS = (BOOT_ID, STALE, TARGET, SWAP)
POLICY_NAME = "hotplug-hold"


@dataclass(frozen=True, kw_only=True, slots=True)
class Hold:
    boot: str
    stale: NodeResources
    target: NodeResources

    @classmethod
    def between(cls, *, boot: str, stale: NodeResources, target: NodeResources) -> "Hold | None":
        """None when there is nothing to hold."""
        moved = target.changed_from(stale)
        if not moved:
            return None
        return cls(
            boot=boot,
            # CPUs and memory are always matched, so that a kubelet restarted at any other size wins.
            stale=stale.only({*ESSENTIAL_FIELDS, *moved}),
            # The policy takes no empty list, which a change of swap alone would leave.
            target=target.only({ESSENTIAL_FIELDS[0], *moved}),
        )

    @classmethod
    def parse(cls, annotations: Mapping[str, str]) -> "Hold | None":
        """None if the annotations are missing or garbled."""
        try:
            stale, target = _parse_list(annotations[STALE]), _parse_list(annotations[TARGET])
            if SWAP in annotations:
                old, new = (int(text) for text in annotations[SWAP].split(","))
                stale, target = stale | _swap(old), target | _swap(new)
            sound = target.keys() | set(ESSENTIAL_FIELDS) <= stale.keys()
            return cls(boot=annotations[BOOT_ID], stale=stale, target=target) if sound else None
        except (KeyError, ValueError):
            return None

    def annotations(self) -> dict[str, str]:
        written = {BOOT_ID: self.boot, STALE: _format_list(self.stale), TARGET: _format_list(self.target)}
        if SWAP_FIELD in self.target:
            # Apart from the lists, as swap is a number in nodeInfo and no quantity.
            written[SWAP] = f"{self.stale[SWAP_FIELD].text},{self.target[SWAP_FIELD].text}"
        return written

    def without_swap(self) -> "Hold | None":
        stale, target = self.stale.without_swap(), self.target.without_swap()
        return Hold(boot=self.boot, stale=stale, target=target) if target.changed_from(stale) else None

    def shows_in(self, figures: NodeResources) -> bool:
        return not (self.stale | self.target).changed_from(figures)


def hold_patch(hold: Hold | None) -> dict[str, str | None]:
    """Every hold annotation, with None for those to remove."""
    return dict.fromkeys(HOLD_ANNOTATIONS) | (hold.annotations() if hold else {})


def _swap(amount: int) -> NodeResources:
    return NodeResources.parse({str(SWAP_FIELD): str(amount)})


def _format_list(figures: NodeResources) -> str:
    return ",".join(f"{key}={text}" for key, text in sorted(figures.without_swap().texts().items()))


def _parse_list(text: str) -> NodeResources:
    figures = NodeResources.parse(dict(entry.split("=") for entry in text.split(",")))
    if SWAP_FIELD in figures:
        raise ValueError(text)
    return figures
