"""A hold: the annotations that make the admission policy turn the kubelet's figures into ours."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplug.model.resources import SWAP_FIGURE, Figures, amount, differing, is_sized, resource_of

PREFIX = "hotplug.internal/"
BOOT_ID, STALE, TARGET, SWAP = (f"{PREFIX}{name}" for name in ("boot-id", "stale", "target", "swap"))
HOLD_ANNOTATIONS = (BOOT_ID, STALE, TARGET, SWAP)
POLICY_NAME = "hotplug-hold"

# Always matched, so that a kubelet restarted at any other size wins by itself.
_WITNESSES = ("capacity/cpu", "allocatable/cpu", "capacity/memory", "allocatable/memory")


@dataclass(frozen=True, kw_only=True, slots=True)
class Hold:
    boot: str
    stale: dict[str, str]
    target: dict[str, str]

    @classmethod
    def between(cls, *, boot: str, stale: Figures, target: Figures) -> "Hold | None":
        """None when there is nothing to hold."""
        moved = differing(stale, target)
        if not moved:
            return None
        return cls(
            boot=boot,
            stale={key: stale[key] for key in (*_WITNESSES, *moved)},
            # The policy takes no empty list, which a change of swap alone would leave.
            target={key: target[key] for key in ("capacity/cpu", *moved)},
        )

    @classmethod
    def parse(cls, annotations: Mapping[str, str]) -> "Hold | None":
        """None if the annotations are missing or garbled."""
        try:
            stale, target = _parse_list(annotations[STALE]), _parse_list(annotations[TARGET])
            if SWAP in annotations:
                stale[SWAP_FIGURE], target[SWAP_FIGURE] = (str(int(n)) for n in annotations[SWAP].split(","))
            for key, text in (*stale.items(), *target.items()):
                amount(resource_of(key), text)
            sound = target.keys() | _WITNESSES <= stale.keys()
            return cls(boot=annotations[BOOT_ID], stale=stale, target=target) if sound else None
        except (KeyError, ValueError):
            return None

    def annotations(self) -> dict[str, str]:
        written = {BOOT_ID: self.boot, STALE: _spell_list(self.stale), TARGET: _spell_list(self.target)}
        if SWAP_FIGURE in self.target:
            # Apart from the lists, as swap is a number in nodeInfo and no quantity.
            written[SWAP] = f"{self.stale[SWAP_FIGURE]},{self.target[SWAP_FIGURE]}"
        return written

    def without_swap(self) -> "Hold | None":
        stale, target = (
            {k: v for k, v in each.items() if k != SWAP_FIGURE} for each in (self.stale, self.target)
        )
        return Hold(boot=self.boot, stale=stale, target=target) if differing(stale, target) else None

    def shows_in(self, figures: Figures) -> bool:
        return not differing(figures, self.stale | self.target)


def hold_patch(hold: Hold | None) -> dict[str, str | None]:
    """Every hold annotation, with None for those to remove."""
    return dict.fromkeys(HOLD_ANNOTATIONS) | (hold.annotations() if hold else {})


def _spell_list(figures: Figures) -> str:
    return ",".join(f"{key}={figures[key]}" for key in sorted(figures) if key != SWAP_FIGURE)


def _parse_list(text: str) -> dict[str, str]:
    figures = dict(entry.split("=") for entry in text.split(","))
    if not all(
        key.startswith(("capacity/", "allocatable/")) and is_sized(resource_of(key)) for key in figures
    ):
        raise ValueError(text)
    return figures
