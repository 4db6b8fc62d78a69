"""A CRI server, as awkward as containerd: it ignores the OOM score in an update, and says OK."""

import json
import os
import threading
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import grpc

from cri import messages_pb2 as messages
from cri import wire
from hotplug.sim.containers import Host, SimContainer
from hotplug.sim.switches import Switches
from hotplug.sim.world import Write

UPDATE = "UpdateContainerResources"
SOCKETS = {
    "containerd": "run/containerd/containerd.sock",
    "cri-o": "var/run/crio/crio.sock",
    "docker": "var/run/cri-dockerd.sock",
}
_UPDATABLE = ("memory.swap.max", "memory.high", "memory.max")


@dataclass(frozen=True, slots=True)
class Update:
    container: str
    oom_score_adj: int
    unified: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class _Entry:
    container: SimContainer
    listed: Mapping[bool, bytes]
    """Its part of a ListContainers reply, running and not. Such parts join by concatenation."""
    sandbox_id: str
    env: Mapping[str, str]


class Runtime:
    """A fault's `container` is an ID or `namespace/pod/container`; its `times=None` lasts until healed."""

    def __init__(self, host: Host) -> None:
        self._host, self._world, self._settings = host, host.world, host.runtime
        self._release = tuple(int(part) for part in host.runtime.version.lstrip("v").split(".")[:2])
        self.socket = self._world.tree.locate(SOCKETS[host.runtime.name])
        self.calls: Counter[str] = Counter()
        self.updates: list[Update] = []
        """Every update that was answered OK."""
        self._switches = Switches()
        self._entries: dict[str, _Entry] = {}
        self._sandboxes: dict[str, bytes] = {}
        self._server: tuple[grpc.Server, ThreadPoolExecutor] | None = None
        self._hung: set[threading.Event] = set()

    @property
    def up(self) -> bool:
        return self._server is not None

    def start(self) -> None:
        with self._world.lock:
            if self._server:
                return
            handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
                method: grpc.unary_unary_rpc_method_handler(
                    partial(self._call, method), getattr(messages, f"{method}Request").FromString
                )
                for method in wire.METHODS
            }
            pool = ThreadPoolExecutor(32, "sim-cri")
            server = grpc.server(pool, [grpc.method_handlers_generic_handler(wire.SERVICE, handlers)])
            os.makedirs(os.path.dirname(self.socket), exist_ok=True)
            server.add_insecure_port(f"unix:{quote(self.socket)}")
            server.start()
            self._server = server, pool

    def stop(self) -> None:
        """Containers keep running, as they do under containerd."""
        with self._world.lock:
            if self._server:
                (server, pool), self._server = self._server, None
                server.stop(0).wait()
                pool.shutdown(wait=False)

    def fail(self, times: int | None = None, *, container: str = "", method: str = UPDATE) -> None:
        self._switches.add("fail", times, method, container)

    def hang(self, times: int | None = None, *, container: str = "", method: str = UPDATE) -> None:
        self._switches.add("hang", times, method, container)

    def ignore_updates(self, times: int | None = None, *, container: str = "") -> None:
        """Answer OK and do nothing."""
        self._switches.add("ignore", times, UPDATE, container)

    def heal(self) -> None:
        self._release_calls()
        self.start()

    def close(self) -> None:
        self.stop()
        self._release_calls()

    def add_sandbox(self, sandbox_id: str, handler: str) -> None:
        handler = "" if self._settings.name == "cri-o" else handler
        reply = messages.ListPodSandboxResponse(items=[{"id": sandbox_id, "runtime_handler": handler}])
        self._sandboxes[sandbox_id] = reply.SerializeToString()

    def remove_sandbox(self, sandbox_id: str) -> None:
        self._sandboxes.pop(sandbox_id, None)

    def add(self, container: SimContainer, sandbox_id: str, pod_uid: str, env: Mapping[str, str]) -> None:
        namespace, pod, name = container.name.split("/")
        labels = {wire.POD_UID_LABEL: pod_uid, wire.POD_NAME_LABEL: pod, wire.POD_NAMESPACE_LABEL: namespace}
        item = {"id": container.id, "pod_sandbox_id": sandbox_id, "metadata": {"name": name}}
        item["labels"] = labels | {"io.kubernetes.container.name": name}
        listed = {
            running: messages.ListContainersResponse(
                containers=[item | {"state": _state(running)}]
            ).SerializeToString()
            for running in (True, False)
        }
        self._entries[container.id] = _Entry(container, listed, sandbox_id, env)
        if "NVIDIA_VISIBLE_DEVICES" in env:
            container.grant_device()

    def running(self) -> list[SimContainer]:
        return [entry.container for entry in tuple(self._entries.values()) if entry.container.running]

    def remove(self, container: SimContainer) -> None:
        container.exit()
        self._entries.pop(container.id, None)

    def _release_calls(self) -> None:
        self._switches.clear()
        for released in tuple(self._hung):
            released.set()

    def _call(self, method: str, request: Any, context: grpc.ServicerContext) -> bytes:
        container_id = getattr(request, "container_id", "")
        with self._world.lock:
            self.calls[method] += 1
            entry = self._entries.get(container_id)
        switch = self._switches.take(method, container_id, entry.container.name if entry else "")
        if switch and switch.effect == "hang":
            released = threading.Event()
            self._hung.add(released)
            if context.add_callback(released.set) and not switch.healed.is_set():
                released.wait()
            self._hung.discard(released)
        if switch and switch.effect != "ignore":
            context.abort(grpc.StatusCode.UNKNOWN, "the runtime failed (simulated)")
        if method not in (UPDATE, "ContainerStatus"):
            return self._answer(method, request, context)
        if entry is None:
            context.abort(grpc.StatusCode.NOT_FOUND, f'container "{container_id}": not found')
        if method == UPDATE:
            self._update(entry.container, request.linux, context, ignore=switch is not None)
            return b""
        return self._status(entry, verbose=request.verbose)

    def _answer(self, method: str, request: Any, context: grpc.ServicerContext) -> bytes:
        if method == "ListPodSandbox":
            with self._world.lock:
                if request.filter.id:
                    return self._sandboxes.get(request.filter.id, b"")
                return b"".join(self._sandboxes.values())
        if method == "ListContainers":
            state = request.filter.state.state if request.filter.HasField("state") else None
            wanted = [running for running in (True, False) if state in (None, _state(running))]
            with self._world.lock:
                entries = (entry for entry in self._entries.values() if entry.container.running in wanted)
                return b"".join(entry.listed[entry.container.running] for entry in entries)
        reply: messages.VersionResponse | messages.RuntimeConfigResponse
        if method == "Version":
            name, version = self._settings.name, self._settings.version
            reply = messages.VersionResponse(runtime_name=name, runtime_version=version)
        elif self._settings.name == "containerd" and self._release < (2, 0):
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown method RuntimeConfig")
        else:
            driver = messages.SYSTEMD if self._host.systemd else messages.CGROUPFS
            reply = messages.RuntimeConfigResponse(linux={"cgroup_driver": driver})
        return bytes(reply.SerializeToString())

    def _status(self, entry: _Entry, *, verbose: bool) -> bytes:
        container, created = entry.container, entry.container.created
        info: dict[str, object] = {"pid": container.pid if container.running else 0}
        info["sandboxID"] = entry.sandbox_id
        if self._settings.name != "docker":
            env = [f"{name}={value}" for name, value in {"PATH": "/bin", **entry.env}.items()]
            info["runtimeSpec"] = {"process": {"oomScoreAdj": created.oom_score_adj, "env": env}}
        if self._settings.name == "containerd":
            info["runtimeType"] = f"io.containerd.{container.handler if container.sandboxed else 'runc'}.v2"
            asked = container.requested
            files = {"memory.swap.max": asked.swap_max, "memory.high": asked.memory_high}
            unified = {name: str(limit) for name, limit in files.items() if limit is not None}
            info["config"] = {
                "linux": {"resources": {"oom_score_adj": asked.oom_score_adj, "unified": unified}}
            }
        linux = {"oom_score_adj": created.oom_score_adj, "memory_limit_in_bytes": created.memory_max}
        status = {
            "id": container.id,
            "state": _state(container.running),
            "started_at": int(container.started_at * 1e9),
            "resources": {"linux": linux},
        }
        reply = messages.ContainerStatusResponse(status=status)
        if verbose:
            reply.info["info"] = json.dumps(info)
        return bytes(reply.SerializeToString())

    def _update(
        self, container: SimContainer, linux: Any, context: grpc.ServicerContext, *, ignore: bool
    ) -> None:
        update = Update(container.name, linux.oom_score_adj, dict(linux.unified))
        unified = update.unified
        for file, text in unified.items():
            if file not in _UPDATABLE or not (text == "max" or text.isdecimal()):
                context.abort(grpc.StatusCode.UNKNOWN, f'failed to write "{text}" to {file}')
        if self._settings.name == "docker":
            unified = {}
        elif self._settings.name == "cri-o" and self._release < (1, 36):
            unified = {"memory.swap.max": "0"} if container.created.memory_max else {}
        elif self._settings.name == "cri-o" and self._settings.oci == "runc" and container.created.memory_max:
            unified = {
                "memory.swap.max": "0",
                **unified,
            }  # runc replays its saved limit, which allows no swap
        with self._world.lock:
            if not container.running and self._settings.name == "cri-o":
                context.abort(grpc.StatusCode.UNKNOWN, "container is not created or running")
            if container.running and not ignore:
                container.update(unified)
            self.updates.append(update)
            # Under the lock, so that a hook sees a killed container before the kubelet replaces it.
            self._world.announce(Write("cri", container.name, update))


def _state(running: bool) -> messages.ContainerState:
    return messages.CONTAINER_RUNNING if running else messages.CONTAINER_EXITED
