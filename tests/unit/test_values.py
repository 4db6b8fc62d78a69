"""Quantities, CPU lists, and the stored formats."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplug.model.hold import Hold
from hotplug.model.idset import IdSet
from hotplug.model.node_resources import NodeResources
from hotplug.model.quantity import format_binary, format_milli, parse_milli, parse_whole
from hotplug.model.state import decode_state
from hotplug.model.stored import encode

seeded = settings(derandomize=True, deadline=None, database=None)
STALE = {
    "capacity/cpu": "2",
    "allocatable/cpu": "1800m",
    "capacity/memory": "1953604Ki",
    "allocatable/memory": "1585893170",
    "nodeInfo/swap": "5",
}
# Every later release must read this, whole.
STATE_V1 = (
    '{"version":1,"boot":"b","actual":{"cpus":"0-2","memory":4096},"accepted":{"cpus":"0-3","memory":8192},'
    '"seen":{"cpus":"0-3","blocks":"0-31"},"arrived":{"cpus":"4","blocks":""},"balloon":1024,"balloon_at_start":2,"overhead":7,'
    '"daemon":"0.1.0","kubelet":{"pid":10,"start":20},"cap":{"cpus":2},"cap_lifted":true,'
    '"shrink":{"to":{"cpus":3,"memory":2048},"deadline":1.5,"ready":true,"slack":9,"balloon":1,'
    '"offlined":{"cpus":"3","blocks":"30-31"},"movable":"31"},"cordon":"ours",'
    '"restart":{"at":2.5,"size":"s","outcome":"failed","message":"m"}}'
)


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0"), (2000490496, "1953604Ki"), (1585893170, "1585893170"), (8 << 30, "8Gi"), (5000, "5k")],
)
def test_bytes_are_spelled_as_the_api_server_does(count, text):
    assert format_binary(count) == text


@pytest.mark.parametrize(("milli", "text"), [(4000, "4"), (3800, "3800m"), (0, "0"), (1000000, "1k")])
def test_cpus_are_spelled_as_the_api_server_does(milli, text):
    assert format_milli(milli) == text


@seeded
@given(st.integers(0, 1 << 62))
def test_spelling_loses_nothing(count):
    assert parse_whole(format_binary(count)) == parse_milli(format_milli(count)) == count


@pytest.mark.parametrize("text", ["", "3GB", "1,5", "-1", "1e999", "Gi", "1 Gi", "nan", "1Ki1"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="Write"):
        parse_whole(text)


@seeded
@given(st.sets(st.integers(0, 300)), st.sets(st.integers(0, 300)))
def test_id_sets_behave_as_sets(a, b):
    x, y = IdSet.parse(str(IdSet.of(a))), IdSet.of(b)
    assert (list(x), len(x)) == (sorted(a), len(a))
    assert [set(x | y), set(x & y), set(x - y)] == [a | b, a & b, a - b]


def hold_for(target):
    return Hold.between(
        boot="b", kubelet_reported=NodeResources.parse(STALE), target=NodeResources.parse(target)
    )


def test_hold_annotations():
    target = STALE | {"capacity/cpu": "3", "allocatable/cpu": "2800m", "nodeInfo/swap": "0"}
    hold = hold_for(target)
    assert hold.annotations() == {
        "hotplug.internal/boot-id": "b",
        "hotplug.internal/stale": (
            "allocatable/cpu=1800m,allocatable/memory=1585893170,capacity/cpu=2,capacity/memory=1953604Ki"
        ),
        "hotplug.internal/target": "allocatable/cpu=2800m,capacity/cpu=3",
        "hotplug.internal/swap": "5,0",
    }
    assert Hold.parse(hold.annotations()) == hold
    assert hold_for(STALE | {"capacity/cpu": "2000m"}) is None


@pytest.mark.parametrize("name", ["stale", "target", "swap"])
@pytest.mark.parametrize(
    "text", ["", "x", "capacity/cpu=3GB", "capacity/cpu=1=2", "spec/x=1", "1,2,3", "-1,2"]
)
def test_garbled_hold_is_no_hold(name, text):
    sound = hold_for(STALE | {"capacity/cpu": "3"}).annotations()
    assert Hold.parse(sound | {f"hotplug.internal/{name}": text}) is None


def test_state_of_format_1_opens_whole():
    assert encode(decode_state(STATE_V1)) == STATE_V1


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"version":1}', STATE_V1.replace('"0-2"', '"2-0"'), STATE_V1[:-9]]
)
def test_garbled_state_is_no_state(text):
    assert decode_state(text) is None
