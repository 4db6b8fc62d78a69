"""One rule for each kind of resource: what a kubelet puts on its Node for a machine of a given size."""

import functools
from collections.abc import Callable, Iterator, Mapping

from hotplug.model.arithmetic import allocatable
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, PODS, STORAGE, SWAP, Size
from hotplug.model.quantity import parse_milli, parse_whole, spell_binary, spell_decimal, spell_milli
from hotplug.model.text import counted, human_bytes

Figures = Mapping[str, str]
"""Quantities as the API server spells them, keyed `capacity/cpu`, `allocatable/memory`, `nodeInfo/swap`."""

SWAP_FIGURE = "nodeInfo/swap"
_Rule = Callable[[str, Size, KubeletConfig], Iterator[tuple[str, int]]]


def _plain(name: str, size: Size, config: KubeletConfig) -> Iterator[tuple[str, int]]:
    yield f"capacity/{name}", size[name]
    yield f"allocatable/{name}", allocatable(name, size[name], config)


def _cpu(name: str, size: Size, config: KubeletConfig) -> Iterator[tuple[str, int]]:
    yield from _plain(name, size, config)
    pods = min(size[name] // 1000 * config.pods_per_core or config.max_pods, config.max_pods)
    yield from _plain(PODS, {PODS: pods}, config)


def pooled(size: Size) -> int:
    """The memory that is set aside as huge pages."""
    return sum(count for name, count in size.items() if name.startswith(HUGEPAGES))


def _memory(name: str, size: Size, config: KubeletConfig) -> Iterator[tuple[str, int]]:
    yield f"capacity/{name}", size[name]
    yield f"allocatable/{name}", max(0, allocatable(name, size[name], config) - pooled(size))


def _swap(name: str, size: Size, _config: KubeletConfig) -> Iterator[tuple[str, int]]:
    yield SWAP_FIGURE, size[name]


_RULES: dict[str, _Rule] = {CPU: _cpu, MEMORY: _memory, HUGEPAGES: _plain, STORAGE: _plain, SWAP: _swap}


def _kind(resource: str) -> str:
    return HUGEPAGES if resource.startswith(HUGEPAGES) else resource


def is_sized(resource: str) -> bool:
    """Whether it follows the machine's size. A device plugin's resources do not."""
    return _kind(resource) in _RULES or resource == PODS


@functools.lru_cache(maxsize=256)
def resource_of(key: str) -> str:
    return key.partition("/")[2]


# One plan reads and spells the same few figures a hundred times, while the Node waits.
@functools.lru_cache(maxsize=256)
def amount(resource: str, text: str) -> int:
    return parse_milli(text) if resource == CPU else parse_whole(text)


@functools.lru_cache(maxsize=256)
def spell(resource: str, count: int) -> str:
    if resource == CPU:
        return spell_milli(count)
    return str(count) if resource == SWAP else (spell_decimal if resource == PODS else spell_binary)(count)


def figures_for(size: Size, config: KubeletConfig) -> dict[str, str]:
    return {
        key: spell(resource_of(key), count)
        for name in size
        for key, count in _RULES[_kind(name)](name, size, config)
    }


def section(figures: Figures, name: str) -> dict[str, int]:
    """The amounts under `capacity` or `allocatable`."""
    keys = (key for key in figures if key.startswith(f"{name}/"))
    return {resource_of(key): amount(resource_of(key), figures[key]) for key in keys}


def size_of(figures: Figures) -> dict[str, int]:
    """The machine that these figures describe."""
    size = section(figures, "capacity") | section(figures, "nodeInfo")
    return {name: count for name, count in size.items() if name != PODS}


def difference(key: str, old: Figures, new: Figures) -> int:
    name = resource_of(key)
    return amount(name, new.get(key, "0")) - amount(name, old.get(key, "0"))


def differing(old: Figures, new: Figures) -> list[str]:
    """The keys of `new` whose value, however spelled, is not `old`'s."""
    return [key for key in new if old.get(key) != new[key] and difference(key, old, new)]


def lowest(figures: Figures, bounds: Figures) -> dict[str, str]:
    """`figures`, with none above its bound. Swap has none, as no pod is scheduled by it."""
    return _bounded(figures, bounds, -1)


def highest(figures: Figures, bounds: Figures) -> dict[str, str]:
    return _bounded(figures, bounds, 1)


def _bounded(figures: Figures, bounds: Figures, sign: int) -> dict[str, str]:
    keys = (figures.keys() & bounds.keys()) - {SWAP_FIGURE}
    return {**figures, **{key: bounds[key] for key in keys if sign * difference(key, figures, bounds) > 0}}


def rises(old: Figures, new: Figures) -> bool:
    """Whether `new` offers the scheduler more of anything."""
    return any(
        key.startswith("allocatable/") and difference(key, old, new) > 0 for key in differing(old, new)
    )


def describe(resource: str, count: int) -> str:
    if resource == CPU:
        return f"{count}m CPU" if count % 1000 else counted(count // 1000, "CPU")
    if resource == PODS:
        return counted(count, "pod")
    return human_bytes(count) + ("" if resource == MEMORY else f" of {resource}")


def describe_move(old: Size, new: Size) -> str:
    """`2 CPUs → 3 CPUs, 1.86 GiB → 3.86 GiB`"""
    moves = []
    for name in new:
        if name in old and old[name] != new[name]:
            before, after = describe(name, old[name]), describe(name, new[name])
            if before == after:
                before, after = f"{old[name]}", f"{new[name]} bytes of {name}"
            moves.append(f"{before.removesuffix(f' of {name}')} → {after}")
    return ", ".join(moves)
