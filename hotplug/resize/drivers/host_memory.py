"""How much more memory a host can give to its guests."""

from dataclasses import dataclass

from hotplug.resize.config import HostEntry


@dataclass(frozen=True, slots=True)
class Spare:
    amount: int | None
    """None if nothing limits it."""
    advice: str = ""
    """What limits it, and the setting that would allow more."""


def spare_memory(entry: HostEntry, *, total: int, promised: int, unused: int | None) -> Spare:
    """Memory that a guest has not touched yet looks unused, so what guests were promised counts too."""
    place, limits = f"for {entry.name} in hypervisors.yaml", []
    if entry.overcommit is not True:
        ratio = entry.overcommit or 1
        advice = f"Its guests may be promised {ratio:g} times its memory. To allow more, "
        advice += f"set `overcommit` {place} to a higher ratio, such as {ratio + 0.5:g}."
        limits.append(Spare(int(total * ratio) - promised, advice))
    if entry.check_free_memory and unused is not None:
        advice = "That is what it reports as free, whatever `overcommit` allows. If a cache such as ZFS's "
        advice += f"holds the rest, set `check_free_memory: false` {place}."
        limits.append(Spare(unused, advice))
    return min(limits, key=lambda each: each.amount or 0, default=Spare(None))
