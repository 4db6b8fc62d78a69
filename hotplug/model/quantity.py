"""Kubernetes quantities, read and spelled as the API server does."""

import functools
import math
import re
from dataclasses import dataclass
from fractions import Fraction

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_BINARY = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FORM = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))")


@dataclass(frozen=True, slots=True)
class Amount:
    """A size to have or, if it is relative, to add to the present one."""

    value: int
    relative: bool = False

    def starting_from(self, present: int) -> int:
        return present * self.relative + self.value

    def __str__(self) -> str:
        return f"{self.value:+}" if self.relative else str(self.value)


@functools.lru_cache(maxsize=512)
def _parse(text: str) -> Fraction:
    match = _FORM.fullmatch(text) if len(text) < 64 else None
    if not match:
        raise ValueError(f'"{text[:64]}" is not a quantity. {_cure(text)}')
    number, exponent, suffix = Fraction(match[1]), match[2], match[3]
    if number < 0:
        raise ValueError(f'"{text}" is negative. Write zero or more.')
    if suffix in _BINARY:
        return number * (1 << 10 * (_BINARY.index(suffix) + 1))
    return number * Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])


def _cure(text: str) -> str:
    if near := re.fullmatch(r"\s*([0-9.]{1,20})\s*([kmgt])i?b?\s*", text, re.IGNORECASE):
        unit = near[2].upper()
        return f"Write {near[1]}{unit.replace('K', 'k')} or {near[1]}{unit}i."
    return "Write it like 500m, 2, 200Mi or 1.5Gi."


def parse_whole(value: object) -> int:
    """Bytes or a count, rounded up. Raises ValueError, with the cure."""
    return math.ceil(_parse(str(value).strip()))


def parse_milli(value: object) -> int:
    """Millicores, rounded up. Raises ValueError, with the cure."""
    return math.ceil(_parse(str(value).strip()) * 1000)


def parse_memory(value: object) -> int:
    """A machine's memory as a person types it, where a bare `32` or `32m` is surely a slip."""
    count = parse_whole(value)
    if count < MIB:
        raise ValueError(f'"{value}" is less than 1Mi. Give a unit, such as 512Mi or 32Gi.')
    return count


def format_binary(count: int) -> str:
    suffix = ""
    for unit in _BINARY:
        if count == 0 or count % 1024:
            break
        count, suffix = count // 1024, unit
    # The API server reads a plain number as decimal, so it respells 5000 as 5k.
    return f"{count}{suffix}" if suffix else format_decimal(count)


def format_decimal(count: int) -> str:
    suffix = ""
    for unit in "kMGTPE":
        if count == 0 or count % 1000:
            break
        count, suffix = count // 1000, unit
    return f"{count}{suffix}"


def format_milli(milli: int) -> str:
    return f"{milli}m" if milli % 1000 else format_decimal(milli // 1000)
