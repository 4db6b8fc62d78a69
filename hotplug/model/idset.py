"""Sets of CPU, memory block and NUMA node numbers, in the kernel's list form: `0-3,8`."""

import re
from collections.abc import Iterable, Iterator

MOST_CPUS = 1 << 16
_LIMIT = 1 << 24


class IdSet:
    """A bit mask, so that the 131,072 blocks of a 16 TiB machine take 16 KiB."""

    # Not a dataclass: msgspec would store it as an object, and the list form is far shorter.
    __slots__ = ("mask",)

    def __init__(self, mask: int = 0) -> None:
        self.mask = mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdSet) and self.mask == other.mask

    def __hash__(self) -> int:
        return hash(self.mask)

    @classmethod
    def parse(cls, text: str, limit: int = _LIMIT) -> "IdSet":
        mask = 0
        for part in filter(None, text.strip("\0 \r\n\t").split(",")):
            match = re.fullmatch(r"\s*([0-9]{1,8})(?:-([0-9]{1,8}))?\s*", part)
            if not match or not int(match[1]) <= int(match[2] or match[1]) < limit:
                raise ValueError(f'"{text.strip()[:64]}" is not a list. Write it like 0-3,8.')
            first, last = int(match[1]), int(match[2] or match[1])
            mask |= (1 << last + 1) - (1 << first)
        return cls(mask)

    @classmethod
    def of(cls, numbers: Iterable[int]) -> "IdSet":
        bits = bytearray()
        for number in numbers:
            if number >> 3 >= len(bits):
                bits += bytes((number >> 3) + 1 - len(bits))
            bits[number >> 3] |= 1 << (number & 7)
        return cls(int.from_bytes(bits, "little"))

    def _runs(self) -> Iterator[tuple[int, int]]:
        return (run.span() for run in re.finditer("1+", f"{self.mask:b}"[::-1]))

    def __str__(self) -> str:
        return ",".join(f"{a}" if b == a + 1 else f"{a}-{b - 1}" for a, b in self._runs())

    def __repr__(self) -> str:
        return f"IdSet({self})"

    def __iter__(self) -> Iterator[int]:
        return (number for span in self._runs() for number in range(*span))

    def __len__(self) -> int:
        return self.mask.bit_count()

    def __contains__(self, number: int) -> bool:
        return bool(self.mask >> number & 1)

    def __or__(self, other: "IdSet") -> "IdSet":
        return IdSet(self.mask | other.mask)

    def __and__(self, other: "IdSet") -> "IdSet":
        return IdSet(self.mask & other.mask)

    def __sub__(self, other: "IdSet") -> "IdSet":
        return IdSet(self.mask & ~other.mask)


NONE = IdSet()
