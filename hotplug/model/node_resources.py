"""What a Node says of its size. Each quantity is parsed here, once."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Self

from hotplug.model.machine import CPU, HUGEPAGES, MEMORY, PODS, STORAGE, SWAP, ResourceList
from hotplug.model.quantity import format_binary, format_decimal, format_milli, parse_milli, parse_whole

CAPACITY, ALLOCATABLE, NODE_INFO = "capacity", "allocatable", "nodeInfo"


def is_sized(resource: str) -> bool:
    """Whether it follows the machine's size. A device plugin's resources do not."""
    return resource in (CPU, MEMORY, STORAGE, SWAP, PODS) or resource.startswith(HUGEPAGES)


def parse_quantity(resource: str, text: str) -> int:
    return parse_milli(text) if resource == CPU else parse_whole(text)


def format_quantity(resource: str, amount: int) -> str:
    if resource == CPU:
        return format_milli(amount)
    return (
        str(amount) if resource == SWAP else (format_decimal if resource == PODS else format_binary)(amount)
    )


class Field(NamedTuple):
    section: str
    resource: str

    def __str__(self) -> str:
        return f"{self.section}/{self.resource}"


class Quantity(NamedTuple):
    amount: int
    text: str
    """The policy matches a hold by the API server's very spelling."""


SWAP_FIELD = Field(NODE_INFO, SWAP)
REQUIRED_MATCH_KEYS = tuple(
    Field(section, name) for name in (CPU, MEMORY) for section in (CAPACITY, ALLOCATABLE)
)
"""Every kubelet reports these."""


class NodeResources(Mapping[Field, Quantity]):
    """Capacity, allocatable and swap; or, in a patch or a hold, some of them."""

    def __init__(self, quantities: Mapping[Field, Quantity] | None = None) -> None:
        self._quantities = dict(quantities or {})

    @classmethod
    def of(cls, *, capacity: ResourceList, allocatable: ResourceList, swap: int | None = None) -> Self:
        sections = {
            CAPACITY: capacity,
            ALLOCATABLE: allocatable,
            NODE_INFO: {} if swap is None else {SWAP: swap},
        }
        return cls(
            {
                Field(section, name): Quantity(amount, format_quantity(name, amount))
                for section, amounts in sections.items()
                for name, amount in amounts.items()
            }
        )

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> Self:
        """From the stored form, `{"capacity/cpu": "3"}`. Raises ValueError."""
        fields = {Field(*key.partition("/")[::2]): text for key, text in texts.items()}
        for field in fields:
            if not (
                field == SWAP_FIELD or (field.section in (CAPACITY, ALLOCATABLE) and is_sized(field.resource))
            ):
                raise ValueError(f"{field} is no resource of a Node")
        return cls({f: Quantity(parse_quantity(f.resource, text), text) for f, text in fields.items()})

    def texts(self) -> dict[str, str]:
        return {str(field): quantity.text for field, quantity in self.items()}

    def __getitem__(self, field: Field) -> Quantity:
        return self._quantities[field]

    def __iter__(self) -> Iterator[Field]:
        return iter(self._quantities)

    def __len__(self) -> int:
        return len(self._quantities)

    def __repr__(self) -> str:
        return f"NodeResources({self.texts()})"

    def __or__(self, other: "NodeResources") -> "NodeResources":
        return NodeResources(self._quantities | other._quantities)

    def amount(self, field: Field) -> int:
        return self[field].amount if field in self else 0

    def _section(self, section: str) -> dict[str, int]:
        return {field.resource: each.amount for field, each in self.items() if field.section == section}

    @property
    def is_complete(self) -> bool:
        """Whether it has the figures that every kubelet reports."""
        return self.keys() >= set(REQUIRED_MATCH_KEYS)

    @property
    def allocatable(self) -> dict[str, int]:
        return self._section(ALLOCATABLE)

    @property
    def size(self) -> dict[str, int]:
        """The machine that they describe."""
        amounts = self._section(CAPACITY) | self._section(NODE_INFO)
        return {name: amount for name, amount in amounts.items() if name != PODS}

    def where(self, wanted: Callable[[Field], bool]) -> "NodeResources":
        return NodeResources({field: each for field, each in self.items() if wanted(field)})

    def only(self, fields: Collection[Field]) -> "NodeResources":
        return self.where(lambda field: field in fields)

    def without_swap(self) -> "NodeResources":
        return self.where(lambda field: field != SWAP_FIELD)

    def changed_from(self, old: "NodeResources") -> "NodeResources":
        """Those whose value, however spelled, is not `old`'s."""
        return self.where(lambda field: self.amount(field) != old.amount(field))

    def above(self, other: "NodeResources") -> "NodeResources":
        """Never swap, by which no pod is scheduled."""
        return self.without_swap().where(lambda f: f in other and self.amount(f) > other.amount(f))

    def at_most(self, bounds: "NodeResources") -> "NodeResources":
        return self | bounds.only(self.above(bounds))

    def at_least(self, bounds: "NodeResources") -> "NodeResources":
        return self | bounds.above(self)

    def offers_more_than(self, other: "NodeResources") -> bool:
        return bool(self.above(other).allocatable)


NO_RESOURCES = NodeResources()
