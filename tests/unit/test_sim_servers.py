"""The simulated API server, runtime and systemd, through their sockets."""

import http.client
import json
import time
from contextlib import closing

import pytest

from cri import Client, CriError
from hotplug.cli.sysroot import open_sysroot
from hotplug.host import systemd
from hotplug.host.sysroot import HostError
from hotplug.sim import Description, KubeletSettings, Pod, RuntimeSettings, SimNode
from hotplug.sim.api.patch import canonical

NODE, STATUS = "/api/v1/nodes/sim", "/api/v1/nodes/sim/status"
PODS = "/api/v1/pods?fieldSelector=spec.nodeName%3Dsim"
POLICY = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicybindings/hotplug-hold"
WEB = Pod("web", {"memory": "512Mi"}, {"memory": "1Gi"})


@pytest.fixture
def node():
    with SimNode(Description(pods=(WEB,), kubelet=KubeletSettings(status_period=0))) as node:
        yield node


def connect(node, timeout=10):
    return closing(http.client.HTTPConnection(node.api.url.removeprefix("http://"), timeout=timeout))


def ask(connection, token, method, path, body=None, kind="strategic-merge-patch+json"):
    headers = {
        "Authorization": f"Bearer {token}",
        "User-Agent": "test/1",
        "Content-Type": f"application/{kind}",
    }
    connection.request(method, path, body and json.dumps(body), headers)
    return connection.getresponse()


@pytest.fixture
def call(node):
    def call(method, path, body=None, *, token=None, **more):
        response = ask(connection, token or node.api.token, method, path, body, **more)
        return response.status, json.load(response)

    with connect(node) as connection:
        yield call


@pytest.fixture
def runtime(node):
    with Client(node.runtime.socket, timeout=10) as client:
        yield client


def hold(node, *, stale="capacity/cpu=2", target="capacity/cpu=3", **more):
    values = {"boot-id": node.machine.boot_id, "stale": stale, "target": target} | more
    return {"metadata": {"annotations": {f"hotplug.internal/{key}": value for key, value in values.items()}}}


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("2048Mi", "2Gi"),
        ("1.5Gi", "1536Mi"),
        ("1024", "1024"),
        (2000000, "2M"),
        ("3000m", "3"),
        ("0.5", "500m"),
    ],
)
def test_quantities_are_respelled(sent, stored):
    assert canonical(sent) == stored


def test_a_hold_outlasts_the_kubelets_tries_and_makes_them_no_ops(node, call):
    call("PATCH", STATUS, hold(node, swap="2147479552,0"))
    for _ in range(3):
        node.clock.advance(10)
        node.kubelet.step()
    assert (node.observed().node.capacity["cpu"], node.observed().node.swap) == ("3", 0)
    assert node.api.stored_writes == {"kubelet": 1, "test": 1}
    node.clock.advance(300)
    node.kubelet.step()
    assert node.api.stored_writes["kubelet"] == 2

    node.api.set_policy("older")
    node.kubelet.step()
    assert (node.observed().node.capacity["cpu"], node.observed().node.swap) == ("3", 0)
    assert call("DELETE", POLICY, token=node.api.admin_token)[0] == 200
    node.kubelet.step()
    assert node.differences() == []


@pytest.mark.parametrize(
    "fields",
    [{"boot-id": "other"}, {"stale": "capacity/cpu=4"}, {"stale": "junk"}, {"target": "capacity/memory=3GB"}],
)
def test_an_unsound_hold_is_void_and_blocks_nothing(node, call, fields):
    assert call("PATCH", STATUS, hold(node, **fields))[0] == 200
    assert node.differences() == []


def test_dry_runs_and_no_ops_are_not_stored(node, call):
    _, answer = call("PATCH", f"{STATUS}?dryRun=All", hold(node))
    assert answer["status"]["capacity"]["cpu"] == "3"
    call("PATCH", STATUS, {"status": {"capacity": {"cpu": "2000m"}}})
    call("PATCH", STATUS, {"spec": {"unschedulable": True}})
    call("PATCH", NODE, {"status": {"capacity": {"cpu": "9"}}})
    assert node.api.stored_writes["test"] == 0


def test_conditions_merge_by_type_and_an_old_version_conflicts(node, call):
    version = {"metadata": {"resourceVersion": node.api.node["metadata"]["resourceVersion"]}}
    ours = {"status": {"conditions": [{"type": "Ours", "status": "True"}]}}
    assert call("PATCH", STATUS, version | ours)[0] == 200
    assert call("PATCH", STATUS, version | ours)[0] == 409
    node.kubelet.restart()
    assert (node.api.condition("Ours")["status"], node.api.condition("Ready")["status"]) == ("True", "True")
    call("PATCH", STATUS, {"status": {"conditions": [{"type": "Ours", "$patch": "delete"}]}})
    assert node.api.condition("Ours") is None


@pytest.mark.parametrize("path", ["/api/v1/nodes", "/api/v1/pods", POLICY])
def test_the_kubelets_token_sees_only_its_own(node, call, path):
    assert (call("GET", path)[0], call("GET", path, token=node.api.admin_token)[0]) == (403, 200)


def test_a_rotated_token_is_in_the_kubeconfig(node, call):
    old = node.api.token
    node.inject("api-401")
    assert (call("GET", NODE, token=old)[0], call("GET", NODE)[0]) == (401, 200)
    assert node.api.token in node.kubeconfig.read_text()


def test_lists_come_in_pages_of_bound_pods(node, call):
    node.pods.add(Pod("idle", replicas=2))
    node.pods.add(Pod("big", {"cpu": 9}))
    _, first = call("GET", f"{PODS}&limit=2")
    _, last = call("GET", f"{PODS}&limit=2&continue={first['metadata']['continue'].replace(' ', '+')}")
    assert [pod["metadata"]["name"] for pod in first["items"] + last["items"]] == ["idle-0", "idle-1", "web"]
    assert "continue" not in last["metadata"]


def test_a_watch_resumes_from_a_list_and_expires(node, call):
    version = call("GET", PODS)[1]["metadata"]["resourceVersion"]
    node.pods.add(Pod("late"))
    with connect(node) as connection:
        stream = ask(connection, node.api.token, "GET", f"{PODS}&watch=1&resourceVersion={version}")
        node.pods.delete("web")
        node.inject("api-410")
        events = [json.loads(line) for line in stream]
    assert [event["type"] for event in events] == ["ADDED", "MODIFIED", "DELETED", "ERROR"]
    assert call("GET", f"{PODS}&watch=1&resourceVersion={version}")[1]["object"]["code"] == 410


def test_a_silent_watch_misses_changes(node):
    with connect(node) as connection:
        stream = ask(connection, node.api.token, "GET", f"{PODS}&watch=1")
        assert json.loads(stream.readline())["type"] == "ADDED"
        node.inject("watch-silent")
        node.pods.delete("web")
        node.heal()
        with pytest.raises(http.client.IncompleteRead) as caught:
            stream.read()
    assert caught.value.partial == b""


def test_api_faults_are_counted(node):
    node.inject("api-429", 1)
    with connect(node) as connection:
        refused = ask(connection, node.api.token, "GET", NODE)
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        refused.read()
        assert ask(connection, node.api.token, "GET", NODE).status == 200


def test_a_lost_reply_has_taken_effect(node):
    node.inject("api-reply-lost", 1)
    with connect(node, timeout=0.1) as connection, pytest.raises(TimeoutError):
        ask(connection, node.api.token, "PATCH", STATUS, hold(node))
    node.wait_for(lambda: node.api.stored_writes["test"] == 1)


def test_the_api_server_returns_on_the_same_port(node, call):
    node.api.stop()
    with connect(node) as connection, pytest.raises(ConnectionRefusedError):
        connection.connect()
    node.api.start()
    assert call("GET", "/version")[1]["gitVersion"] == "v1.34.3"


def test_evictions_spend_the_disruption_budget(node, call):
    node.pods.add(Pod("db", replicas=2, disruptions_allowed=1))
    paths = [f"/api/v1/namespaces/default/pods/db-{n}/eviction" for n in (0, 1, 0)]
    assert [call("POST", path, {"kind": "Eviction"})[0] for path in paths] == [201, 429, 404]
    assert list(node.observed().containers) == ["default/web/main", "default/db-1/main"]


def test_a_cordon_keeps_pods_pending(node, call):
    call("PATCH", NODE, {"spec": {"unschedulable": True}})
    pod = node.pods.add(Pod("late"))
    assert pod.phase == "Pending"
    call("PATCH", NODE, {"spec": {"unschedulable": None}})
    assert pod.phase == "Running"


def test_only_an_admin_may_change_taints_and_they_keep_pods_pending(node, call):
    theirs = {"key": "gpu", "value": "busy", "effect": "PreferNoSchedule"}
    ours = {"key": "hotplug.internal/resizing", "effect": "NoSchedule"}

    def taint(*taints, query="", **more):
        return call("PATCH", NODE + query, {"spec": {"taints": list(taints)}}, **more)[0]

    admin = {"token": node.api.admin_token}
    assert (taint(theirs, **admin), taint(theirs), taint(), taint(ours, ours, **admin)) == (
        200,
        200,
        403,
        422,
    )
    assert (taint(theirs, ours, query="?dryRun=All"), taint(theirs, ours, **admin)) == (403, 200)
    pod = node.pods.add(Pod("late"))
    assert (pod.phase, node.differences()) == ("Pending", ["fence: taint, expected None"])
    taint(theirs, **admin)
    assert (pod.phase, node.api.node["spec"]) == ("Running", {"taints": [theirs]})


def test_a_cordon_is_managed_by_whoever_changed_it(node, call):
    def managers():
        return [(e["manager"], e["fieldsV1"]) for e in node.api.node["metadata"].get("managedFields", ())]

    call("PATCH", NODE, {"spec": {"unschedulable": True}})
    node.api.patch_node("sim", {"spec": {"unschedulable": True}}, agent="kubectl/v1")
    assert managers() == [("test", {"f:spec": {"f:unschedulable": {}}})]
    call("PATCH", NODE, {"spec": {"unschedulable": False}})
    assert managers() == []


@pytest.mark.parametrize(
    ("policy", "marker", "cpus"), [("current", "0", "3"), ("current", None, "2"), ("older", "0", "2")]
)
def test_a_partial_patch_is_held_only_while_a_marker_stands(node, call, policy, marker, cpus):
    node.api.set_policy(policy)
    both = hold(node, stale="capacity/cpu=2,capacity/pods=110", target="capacity/cpu=3,capacity/pods=120")
    call("PATCH", STATUS, both | {"status": {"allocatable": {"hotplug.internal/marker-1": marker}}})
    _, answer = call("PATCH", STATUS, {"status": {"capacity": {"cpu": "2"}}})
    assert answer["status"]["capacity"]["cpu"] == cpus


def test_a_prompt_kubelet_deletes_a_marker_only_after_the_write_is_answered(node, call):
    marker, seen = "hotplug.internal/marker-1", []

    def linger(_):
        time.sleep(0.05)  # Nothing may happen, so there is no condition to wait for.
        seen.append(marker in node.api.node["status"]["allocatable"])

    node.kubelet.prompt = True
    node.on_write(linger)
    call("PATCH", STATUS, {"status": {"allocatable": {marker: "0"}}})
    node.wait_for(lambda: marker not in node.api.node["status"]["allocatable"])
    assert seen == [True]


def test_an_update_rounds_to_pages_and_ignores_the_score(node, runtime):
    web = node.pods.container("web")
    runtime.update_container_resources(web.id, oom_score_adj=871, unified={"memory.swap.max": "10000"})
    assert (web.read("memory.swap.max"), web.score()) == (8192, 732)


def test_runtime_faults_can_single_out_a_container(node, runtime):
    web, other = node.pods.container("web"), node.pods.add(Pod("other")).containers["main"]
    node.runtime.fail(1, container="default/web/main")
    node.runtime.ignore_updates(1, container=web.id)
    runtime.update_container_resources(other.id, unified={})
    with pytest.raises(CriError, match="UNKNOWN"):
        runtime.update_container_resources(web.id, unified={})
    for swap in (576315392, 0):
        runtime.update_container_resources(web.id, unified={"memory.swap.max": "0"})
        assert web.read("memory.swap.max") == swap


def test_a_hung_runtime_times_out_and_then_serves_again(node, runtime):
    node.inject("runtime-hangs")
    with Client(node.runtime.socket, timeout=0.1) as hasty, pytest.raises(CriError, match="DEADLINE"):
        hasty.version()
    node.heal()
    assert runtime.version().runtime_name == "containerd"


def test_a_pid_is_reused_before_the_update_returns(node, runtime):
    web = node.pods.container("web")
    node.inject("pid-reused")
    runtime.update_container_resources(web.id, unified={})
    assert node.tree.read(f"proc/{web.pid}/cgroup") == "0::/system.slice/cron.service"
    assert (runtime.running_containers(), runtime.container_status(web.id).running) == ([], False)
    node.kubelet.step()
    with pytest.raises(CriError, match="NOT_FOUND"):
        runtime.container_status(web.id)


def test_an_old_cri_o_zeroes_swap_and_a_static_pod_runs_under_its_hash():
    static = Pod("etcd", static=True, runtime_handler="kata")
    description = Description(pods=(WEB, static), runtime=RuntimeSettings("cri-o", "1.35.6"))
    with SimNode(description) as node, Client(node.runtime.socket, timeout=10) as runtime:
        web, etcd = runtime.running_containers()
        runtime.update_container_resources(web.id, unified={"memory.swap.max": "4096"})
        assert node.pods.container("web").read("memory.swap.max") == 0
        mirror = node.api.pods.get("default/etcd").value["metadata"]
        assert etcd.pod_uid == mirror["annotations"]["kubernetes.io/config.mirror"] != mirror["uid"]
        assert [sandbox.runtime_handler for sandbox in runtime.sandboxes()] == ["", ""]  # CRI-O lists none
        assert runtime.cgroup_driver() == "systemd"


def test_only_what_went_through_systemd_outlives_a_reload(node):
    properties = [("AllowedCPUs", ("ay", b"\x05")), ("MemoryMax", ("t", (1 << 30) + 1))]
    node.systemd.fail(1)
    with pytest.raises(HostError, match="refused"):
        systemd.Systemd(open_sysroot(node.sysroot)).call(
            "SetUnitProperties", "sba(sv)", ("kubepods.slice", True, properties)
        )
    systemd.Systemd(open_sysroot(node.sysroot)).call(
        "SetUnitProperties", "sba(sv)", ("kubepods.slice", True, properties)
    )
    (node.sysroot / "sys/fs/cgroup/kubepods.slice/cpu.weight").write_text("110")
    node.systemd.daemon_reload()
    top = node.observed().kubepods
    assert (str(top.cpus), top.memory_max, top.cpu_weight) == ("0,2", 1 << 30, 71)
