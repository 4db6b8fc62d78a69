"""The client against a server that speaks raw bytes, numbered as in cri-api's api.proto."""

import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from cri import Client, Container, CriError, Sandbox, Version


def varint(value):
    value &= (1 << 64) - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, *parts):
    if parts and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(data)) + data


def pair(number, key, value):
    return field(number, field(1, key), field(2, value))


class Server(grpc.GenericRpcHandler):
    def __init__(self, path):
        self.path, self.replies, self.requests = path, {}, []

    def start(self):
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.server.add_insecure_port(f"unix:{self.path}")
        self.server.start()

    def stop(self):
        self.server.stop(0).wait()

    def service(self, details):
        reply = self.replies.get(details.method.removeprefix("/runtime.v1.RuntimeService/"))

        def answer(request, context):
            self.requests.append(request)
            return reply(context) if callable(reply) else reply

        return None if reply is None else grpc.unary_unary_rpc_method_handler(answer)


@pytest.fixture
def server():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(f"{folder}/a runtime.sock")
        server.start()
        yield server
        server.stop()


@pytest.fixture
def client(server):
    with Client(f"unix://{server.path}", timeout=10) as client:
        yield client


def test_a_bare_path_is_an_endpoint_too(server):
    server.replies["Version"] = field(1, "0.1.0") + field(2, "containerd") + field(3, "v2.0.1")
    with Client(server.path, timeout=10) as client:
        assert client.version() == Version("containerd", "v2.0.1")


@pytest.mark.parametrize(
    ("reply", "driver"),
    [(None, None), (b"", None), (field(1), "systemd"), (field(1, field(1, 1)), "cgroupfs")],
    ids=["unimplemented", "no linux part", "systemd is zero", "cgroupfs"],
)
def test_cgroup_driver(server, client, reply, driver):
    server.replies["RuntimeConfig"] = reply
    assert client.cgroup_driver() == driver


def test_only_running_containers_are_asked_for(server, client):
    labels = {"uid": "u", "name": "web", "namespace": "shop"}
    item = field(1, "c1") + field(2, "s1") + field(3, field(1, "main")) + field(5, "an undeclared field")
    item += b"".join(pair(8, f"io.kubernetes.pod.{key}", value) for key, value in labels.items())
    server.replies["ListContainers"] = field(1, item) + field(1, field(1, "unlabelled"))
    assert client.running_containers() == [
        Container("c1", "s1", "main", "u", "web", "shop"),
        Container("unlabelled", "", "", "", "", ""),
    ]
    assert server.requests == [field(1, field(2, field(1, 1)))]


def test_a_list_over_grpcs_default_limit_arrives(server, client):
    server.replies["ListPodSandbox"] = (
        field(1, field(1, "s"), pair(6, "a", "x" * 2000), field(7, "kata")) * 3000
    )
    assert client.sandboxes() == [Sandbox("s", "kata")] * 3000


def test_status_keeps_the_names_of_variables_and_not_their_values(server, client):
    process = {"oomScoreAdj": -997, "env": ["PASSWORD=hunter2", "PATH=/bin"]}
    info = {"pid": 42, "runtimeType": "io.containerd.runc.v2", "runtimeSpec": {"process": process}}
    status = field(1, field(1, "c1"), field(3, 1), field(5, 1_700_000_000_000_000_000))
    server.replies["ContainerStatus"] = status + pair(2, "info", json.dumps(info))
    found = client.container_status("c1")
    assert (found.running, found.pid, found.oom_score_adj) == (True, 42, -997)
    assert (found.runtime_type, found.started_at) == ("io.containerd.runc.v2", 1_700_000_000_000_000_000)
    assert found.env_names == {"PASSWORD", "PATH"}
    assert "hunter2" not in repr(found)
    assert server.requests == [field(1, "c1") + field(2, 1)]


@pytest.mark.parametrize("info", ["{", "[]", '{"pid": 0}', '{"pid": true, "runtimeSpec": 3}'])
def test_odd_info_leaves_the_score_to_the_status(server, client, info):
    status = field(1, field(3, 2), field(16, field(1, field(5, 732))))
    server.replies["ContainerStatus"] = status + pair(2, "info", info)
    found = client.container_status("c1")
    assert (found.running, found.pid, found.oom_score_adj) == (False, None, 732)


def test_an_update_carries_only_what_was_given(server, client):
    server.replies["UpdateContainerResources"] = b""
    client.update_container_resources("c1", oom_score_adj=-997, unified={"memory.swap.max": "4096"})
    client.update_container_resources("c1", unified={})
    assert server.requests == [
        field(1, "c1") + field(2, field(5, -997), pair(9, "memory.swap.max", "4096")),
        field(1, "c1") + field(2),
    ]


def test_an_error_is_one_printable_line(server, client):
    server.replies["ContainerStatus"] = lambda call: call.abort(
        grpc.StatusCode.NOT_FOUND, "no\nsuch\x1b[2J one"
    )
    with pytest.raises(CriError) as caught:
        client.container_status("c1")
    assert caught.value.not_found
    assert str(caught.value) == "ContainerStatus: NOT_FOUND: no such [2J one"


def test_a_call_that_hangs_ends_at_its_deadline(server):
    released = threading.Event()
    server.replies["Version"] = lambda _: released.wait(30) and b""
    with Client(server.path, timeout=0.1) as client, pytest.raises(CriError, match="no answer") as caught:
        client.version()
    released.set()
    assert (caught.value.code, caught.value.not_found) == ("DEADLINE_EXCEEDED", False)


@pytest.mark.parametrize("noticed", [True, False])
def test_the_first_call_after_a_restart_succeeds(server, client, noticed):
    server.replies["Version"] = field(2, "containerd")
    for _ in range(10):
        assert client.version().runtime_name == "containerd"
        server.stop()
        if noticed:
            with pytest.raises(CriError, match=r"UNAVAILABLE: cannot connect to .*runtime\.sock"):
                client.version()
        server.start()


def test_one_sandbox_is_asked_for_by_its_id(server, client):
    server.replies["ListPodSandbox"] = field(1, field(1, "s1"), field(7, "kata"))
    assert client.sandboxes("s1") == [Sandbox("s1", "kata")]
    client.sandboxes()
    assert server.requests == [field(1, field(1, "s1")), b""]


def test_a_status_call_can_have_a_deadline_of_its_own(server, client):
    released = threading.Event()
    server.replies["ContainerStatus"] = lambda _: released.wait(30) and b""
    with pytest.raises(CriError, match=r"DEADLINE_EXCEEDED: no answer from .* in 0\.1 s"):
        client.container_status("c1", timeout=0.1)
    released.set()


def test_an_answer_that_is_not_protobuf_is_a_failed_call(server, client):
    server.replies["Version"] = b"\xff\xff\xff"
    with pytest.raises(CriError, match="cannot be decoded"):
        client.version()


def test_a_program_can_load_the_full_apis_stubs_too():
    upstream = descriptor_pb2.FileDescriptorProto(name="api.proto", package="runtime.v1", syntax="proto3")
    upstream.message_type.add(name="VersionRequest")
    loaded = descriptor_pool.Default().AddSerializedFile(upstream.SerializeToString())
    assert loaded.message_types_by_name["VersionRequest"].full_name == "runtime.v1.VersionRequest"
