"""What the tests of the fence share."""

import json
from itertools import pairwise

from tests.e2e import account
from tests.e2e.lab import MARKER, closed_by, fence, markers, to_bytes

# A lag under which the kubelet hears nothing, so that a fence stands until the test sets the lag back to 0.
DEAF = 3600


def configure(lab, grant, way, **settings):
    """`taint` is with the kubelet's credentials. Gives the kind of fence."""
    if way == "account's taint":
        grant()
        settings |= account.SETTINGS
    lab.settings(settings | ({"fence": "cordon"} if way == "cordon" else {}))
    return way.split()[-1]


def amounts(node, section):
    return {
        name: int(text[:-1]) if text.endswith("m") else to_bytes(text) * (1000 if name == "cpu" else 1)
        for name, text in node["status"][section].items()
        if not name.startswith(MARKER)
    }


def falls(versions):
    """Every fall of a figure from one version of the Node to the next, as (section, resource)."""
    return [
        (section, name)
        for old, new in pairwise(versions)
        for section in ("capacity", "allocatable")
        for name, amount in amounts(old, section).items()
        if amounts(new, section).get(name, 0) < amount
    ]


def witnessed(node):
    """The marker of the last raise, if the daemon says that its witness proved it."""
    state = json.loads(node["metadata"].get("annotations", {}).get("hotplug.internal/state", "{}"))
    return state.get("fence", {}).get("witnessed")


def assert_fenced(versions, kind):
    """Allocatable rose only on a closed Node, which was opened only on proof or with the raise taken back."""
    for node in versions:
        # The kubelet's credentials write the taint and its record one after the other.
        assert {fence(node), *closed_by(node)} <= {None, kind}, node["spec"]
        assert kind == "taint" or bool(fence(node)) == bool(closed_by(node)), node["spec"]
    proven, unproven = amounts(versions[0], "allocatable"), set()
    for old, new in pairwise(versions):
        before, after = amounts(old, "allocatable"), amounts(new, "allocatable")
        if any(after[name] > before.get(name, 0) for name in after):
            assert fence(old) == fence(new) == kind, f"{before} became {after} with no fence"
            assert closed_by(old) == closed_by(new) == {kind}, f"{before} became {after} on an open Node"
            unproven = set(markers(new))
            assert unproven, f"{before} became {after} with no marker"
        if not unproven & set(markers(new)) or witnessed(new) in unproven:
            proven = after
        if not (fence(new) and closed_by(new)):
            assert all(after[name] <= proven.get(name, 0) for name in after), f"opened at {after} unproven"
    assert (fence(versions[-1]), closed_by(versions[-1])) == (None, set())
