"""The sizes that the machine has had in this boot, by which a stale value is told from somebody's choice."""

from collections.abc import Sequence

from hotplug.model.machine import MEMORY, SWAP, ResourceList
from hotplug.model.node import Node
from hotplug.model.state import SizeHistory, State

LONGEST = 8


def next_history(
    state: State | None, node: Node | None, kubelet_size: ResourceList | None, actual: ResourceList
) -> SizeHistory:
    history, sizes = state.history if state else SizeHistory(), []
    if node and kubelet_size:
        # From 1.33 a kubelet that reports no swap had none. An older one never says.
        sizes.append({SWAP: 0, **kubelet_size} if node.version >= (1, 33) else kubelet_size)
    if node and not history.memory:  # an older hotplug, or a lost state, left only what the Node shows
        sizes.append(node.resources.size)
    return remember(history, *sizes, state.size if state else {}, actual)


def remember(history: SizeHistory, *sizes: ResourceList) -> SizeHistory:
    """The oldest make room for `sizes`. One that comes back changes nothing, and so costs no write."""
    return SizeHistory(
        memory=_with(history.memory, [size[MEMORY] for size in sizes if size.get(MEMORY)]),
        swap=_with(history.swap, [size[SWAP] for size in sizes if SWAP in size]),
    )


def joined(*histories: SizeHistory) -> SizeHistory:
    """All of them, however long. Not to be stored."""
    return SizeHistory(
        memory=tuple({amount for each in histories for amount in each.memory}),
        swap=tuple({amount for each in histories for amount in each.swap}),
    )


def _with(old: Sequence[int], needed: Sequence[int]) -> tuple[int, ...]:
    amounts = list(dict.fromkeys([*old, *needed]))
    dropped = [each for each in amounts if each not in needed][: max(0, len(amounts) - LONGEST)]
    return tuple(each for each in amounts if each not in dropped)
