"""Lists and watches, against the simulated API server."""

from contextlib import closing

import pytest

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.client import Cluster, all_nodes
from hotplug.model.node import NodePatch

NOTE = "hotplug.internal/note"


class SlowApi(Api):
    """`meanwhile` happens after the server has answered the next request, and before the answer arrives."""

    meanwhile = None

    def request(self, *arguments, **options):
        answer = super().request(*arguments, **options)
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()
        return answer


@pytest.fixture
def cluster(rig):
    with closing(Cluster(SlowApi(str(rig.node.admin_kubeconfig)), "sim")) as cluster:
        yield cluster


def add_node(rig, name, **labels):
    rig.api.create_node(
        {"metadata": {"name": name, "labels": labels}, "spec": {}, "status": {}}, agent="test"
    )


def watch_until(reflector, done):
    def changed():
        if done():
            raise InterruptedError("seen enough")

    with pytest.raises(ApiError, match="seen enough"):
        reflector.follow(changed, period=300)


def test_a_fleet_is_listed_in_pages(rig, cluster):
    for index in range(600):
        add_node(rig, f"n{index}")
    rig.api.requests.clear()
    assert len({node.name for node in all_nodes(cluster.api)}) == 601
    assert len(rig.api.requests) == 3


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("pool=web", "a"),
        ("pool == db", "b"),
        ("pool!=web", "b sim"),
        ("pool", "a b"),
        ("!pool", "sim"),
        ("pool,pool!=db", "a"),
        ("pool=", ""),
    ],
)
def test_nodes_are_selected_by_label(rig, cluster, selector, names):
    add_node(rig, "a", pool="web")
    add_node(rig, "b", pool="db")
    assert [node.name for node in all_nodes(cluster.api, selector)] == names.split()


def test_a_malformed_label_selector_is_refused(cluster):
    with pytest.raises(ApiError, match="400: unable to parse"):
        all_nodes(cluster.api, "=web")


@pytest.mark.parametrize("overtaker", ["write", "list", "watch"])
def test_a_slow_list_does_not_bring_back_an_older_node(rig, cluster, overtaker):
    node = cluster.fetch_node()

    def overtake():
        if overtaker == "write":
            return cluster.patch(node, NodePatch(annotations={NOTE: "new"}))
        rig.api.annotate(NOTE, "new")
        return cluster.fetch_node() if overtaker == "list" else watch_until(cluster.nodes, lambda: True)

    cluster.api.meanwhile = overtake
    assert cluster.fetch_node().annotations.get(NOTE) == "new"
    assert cluster.cached_node().annotations.get(NOTE) == "new"


@pytest.mark.parametrize("slow", ["list", "write"])
def test_a_slow_answer_does_not_bring_back_a_deleted_node(rig, cluster, slow):
    node = cluster.fetch_node()

    def delete():
        rig.api.delete_node()
        watch_until(cluster.nodes, lambda: cluster.cached_node() is None)

    cluster.api.meanwhile = delete
    if slow == "list":
        cluster.nodes.refresh()
    else:
        cluster.patch(node, NodePatch(annotations={NOTE: "new"}))
    assert cluster.cached_node() is None


def test_a_list_is_believed_after_etcd_is_restored_to_older_versions(cluster):
    cluster.nodes.note(b'{"metadata": {"name": "sim", "resourceVersion": "999999"}}')
    assert int(cluster.fetch_node().resource_version) < 999999
