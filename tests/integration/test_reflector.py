"""Lists, watches and evictions, against the simulated API server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.client import Cluster, all_nodes
from hotplug.cluster.nodes import read_node
from hotplug.cluster.reflector import Reflector
from hotplug.devices.tracker import PodTracker
from hotplug.host.clock import Clock
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.node import NodePatch
from hotplug.model.settings import Duration, Settings
from hotplug.sim import Pod
from tests.integration.rig import WEB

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


def finish(rig, key, phase):
    with rig.node.lock:
        pod = rig.api.pods.get(key).value
        rig.api.pods.put(key, pod | {"status": pod["status"] | {"phase": phase}})


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_pod_that_finishes_leaves_the_cache_and_is_not_listed_again(rig, cluster, phase):
    assert [pod.name for pod in cluster.pods.refresh()] == ["web"]
    finish(rig, "default/web", phase)
    watch_until(cluster.pods, lambda: True)
    assert cluster.pods.items() == cluster.pods.refresh() == []


@pytest.mark.parametrize("code", [200, 410], ids=["closed", "expired"])
def test_one_short_watch_is_normal_but_a_second_is_a_failure(rig, cluster, code):
    rig.api.fail(code, resource="watch")
    cluster.nodes.follow(lambda: None, period=300)
    for value in "abc":
        rig.api.annotate(NOTE, value)
        with pytest.raises(ApiError, match="ends as soon as it starts"):
            cluster.nodes.follow(lambda: None, period=300)
    assert cluster.cached_node().annotations[NOTE] == "c"


@pytest.mark.parametrize("code", [200, 410], ids=["closed", "expired"])
def test_the_daemon_counts_short_watches_as_failures_and_still_follows_the_machine(rig, code):
    rig.api.fail(code, resource="watch")
    errors = rig.start().metrics.errors
    for source in ("node-watch", "pod-watch"):
        rig.wait_for(lambda source=source: next(iter(errors.labels(source).collect())).samples[0].value >= 3)
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: rig.capacity("cpu") == "3")


@pytest.mark.parametrize("trouble", ["refused", "429"])
@pytest.mark.parametrize(("resume_within", "lists"), [(300, 0), (0, 1)])
def test_a_watch_that_could_not_be_opened_resumes_only_after_a_short_gap(
    rig, cluster, trouble, resume_within, lists
):
    nodes = Reflector(cluster.api, "/api/v1/nodes", selector="", read=read_node, resume_within=resume_within)
    nodes.refresh()
    if trouble == "refused":
        rig.api.stop()
    else:
        rig.api.fail(429, 1, resource="watch", retry_after=0)
    with pytest.raises(ApiError):
        nodes.follow(lambda: None, period=300)
    rig.api.start()
    rig.api.requests.clear()
    rig.api.annotate(NOTE, "new")
    with ThreadPoolExecutor() as pool:
        pool.submit(nodes.follow, lambda: None, period=300)
        rig.wait_for(lambda: NOTE in nodes.items()[0].annotations and rig.api.nodes.watches)
        rig.api.stop()
    assert sum("watch=true" not in target for _, target in rig.api.requests) == lists


class Pauses(threading.Event):
    """Records six waits in place of making them, and is then set."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, timeout=None):
        self.seconds.append(timeout)
        if len(self.seconds) == 6:
            self.set()


@pytest.mark.parametrize("code", [200, 410], ids=["closed", "expired"])
def test_the_device_plugin_backs_off_from_short_watches_with_jitter(rig, code):
    rig.api.fail(code, resource="watch")
    sysroot, pauses = Sysroot(rig.node.sysroot), Pauses()
    settings = Settings(retry_min=Duration(1), retry_max=Duration(8))
    with closing(PodTracker(sysroot, settings, KubeletFinder(sysroot, Clock()))) as tracker:
        tracker.watch(pauses, lambda: None)
    for pause, longest in zip(pauses.seconds, [1, 1, 2, 4, 8, 8], strict=True):
        assert longest / 2 <= pause <= longest
    assert len(set(pauses.seconds)) == 6


def test_an_eviction_that_conflicts_is_tried_again(rig, cluster):
    (pod,) = cluster.pods.refresh()
    rig.api.fail(409, 2, resource="eviction")
    assert cluster.evict(pod) == "evicted"
    assert rig.pods.evictions == ["default/web"]


def test_an_eviction_that_always_conflicts_fails(rig, cluster):
    (pod,) = cluster.pods.refresh()
    rig.api.fail(409, resource="eviction")
    with pytest.raises(ApiError, match="409"):
        cluster.evict(pod)


def test_an_eviction_spares_a_namesake(rig, cluster):
    (pod,) = cluster.pods.refresh()
    rig.pods.delete("web")
    rig.pods.add(WEB)
    assert cluster.evict(pod) == "already gone"
    assert "web" in rig.pods


def test_an_unplug_evicts_through_conflicts(build):
    rig = build(cpus=4, pods=(Pod("big", {"cpu": "3"}),), settings={"on_unplug": "evict"})
    rig.api.fail(409, resource="eviction")
    rig.machine.unplug_cpus(2)
    assert "409" in rig.run("run --once", code=1).stderr
    assert rig.pod_names() == {"big"}
    rig.api.heal()
    rig.api.fail(409, 2, resource="eviction")
    rig.run("run --once")
    assert rig.pods.evictions == ["default/big"]
