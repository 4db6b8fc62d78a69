"""A kubelet's credentials can fence their own Node by the taint, and gain no power over another."""

import json
import sys

import pytest

from tests.e2e.api import NODE, Api, ApiError
from tests.e2e.lab import TAINT, closed_by
from tests.e2e.machine import RUN

SECOND = "/api/v1/nodes/second"
FENCE = "hotplug.internal/fence"
OURS, THEIRS = {"key": TAINT, "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoSchedule"}


def as_admin(lab, command):
    program = (sys.executable, "-m", "hotplug", *command.split(), "--kubeconfig", RUN / "admin.conf")
    return lab.nodelab("inside", *program).stdout


def ask(api, path, kind):
    record = kind and json.dumps({"kind": kind}, separators=(",", ":"))
    api.patch(path, {"metadata": {"annotations": {FENCE: record}}})


def refusal(api, path, body):
    """Empty if the patch would be taken."""
    try:
        api.patch(f"{path}?dryRun=All", body)
    except ApiError as error:
        assert error.status in (403, 422), error  # noqa: PT017
        return str(error)
    return ""


@pytest.mark.lab(policy=False, install=False)
def test_the_kubelets_credentials_can_only_make_a_taint_agree_with_what_its_node_has_asked(lab):
    kubelet, fence = lab.kubelet_api, Api(RUN, "kubelet", impersonate="hotplug:fence")
    assert "cannot impersonate" in refusal(fence, NODE, {})
    assert "created ClusterRoleBinding hotplug-become-fence" in as_admin(lab, "install --cluster")
    assert as_admin(lab, "install --cluster").startswith("Nothing was changed.")
    lab.wait_for("the roles", lambda: "may only make the taint agree" in refusal(fence, NODE, {}))

    def taints(path, *added, without=None):
        present = [t for t in lab.api.get(path)["spec"].get("taints", []) if t["key"] != without]
        return {"spec": {"taints": [*present, *added]}}

    lab.api.apply(SECOND, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "second"}})
    try:
        assert "may only make the taint agree" in refusal(fence, SECOND, taints(SECOND, OURS))
        assert "403" in refusal(kubelet, SECOND, {"metadata": {"annotations": {FENCE: '{"kind":"taint"}'}}})
        ask(lab.api, SECOND, "cordon")
        assert "may only make the taint agree" in refusal(fence, SECOND, taints(SECOND, OURS))
        ask(lab.api, SECOND, "taint")
        lab.api.patch(SECOND, {"spec": {"unschedulable": True, "taints": [OURS]}})
        assert "may only make the taint agree" in refusal(fence, SECOND, taints(SECOND, without=TAINT))
        assert refusal(fence, SECOND, {"spec": {"unschedulable": None}})
        assert refusal(fence, SECOND, {"metadata": {"annotations": {FENCE: None}}, "spec": {"taints": None}})
        assert "403" in refusal(fence, f"{SECOND}/status", {"status": {"capacity": {"cpu": "9"}}})
        with pytest.raises(ApiError, match="403"):
            fence.get(SECOND)
    finally:
        lab.api.delete(SECOND)

    lab.api.patch(NODE, taints(NODE, THEIRS))
    ask(kubelet, NODE, "taint")
    close = taints(NODE, OURS)
    assert "not allowed to modify taints" in refusal(kubelet, NODE, close)
    for odd in ({"effect": "NoExecute"}, {"value": "x"}):
        assert "may only make the taint agree" in refusal(fence, NODE, taints(NODE, OURS | odd))
    assert "no other taint" in refusal(fence, NODE, taints(NODE, OURS, without="theirs"))
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}
    metadata = {
        "labels": {"a": "b"},
        "annotations": {"a": "b"},
        "finalizers": ["a.b/c"],
        "ownerReferences": [owner],
    }
    for name, value in metadata.items():
        assert "may not change metadata" in refusal(fence, NODE, close | {"metadata": {name: value}})
    for name, value in {"unschedulable": True, "providerID": "other://1"}.items():
        assert "nothing else of the spec" in refusal(fence, NODE, {"spec": close["spec"] | {name: value}})
    assert (
        fence.patch(NODE, close | {"status": {"capacity": {"cpu": "9"}}})["status"]["capacity"]["cpu"] == "2"
    )
    assert closed_by(lab.node()) == {"taint"}
    assert refusal(fence, NODE, taints(NODE, without=TAINT))
    ask(kubelet, NODE, None)
    assert fence.patch(NODE, taints(NODE, without=TAINT))["spec"]["taints"] == [THEIRS]

    removed = [
        line.split()[1] for line in as_admin(lab, "uninstall --cluster").splitlines() if "fence" in line
    ]
    assert [kind.startswith("Cluster") for kind in removed] == [True] * 4 + [False] * 2
    assert "cannot impersonate" in refusal(fence, NODE, {})
