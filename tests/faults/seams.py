"""What a life is given in place of the machine, the clock and the servers: the real parts, behind gates."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import cri
from hotplug.cli.wiring import Wiring
from hotplug.cluster.api import Api
from hotplug.host.clock import Clock
from hotplug.host.systemd import Systemd
from hotplug.sim.sysroot import SimSysroot
from tests.faults.referee import guard_of, is_request

_UNHURRIED = 60


class GatedSysroot(SimSysroot):
    def __init__(self, life):
        super().__init__(life.stage.node.sysroot)
        self.life = life

    def read_file(self, path, **options):
        self.life.gate("read", path)
        if code := self.life.stage.unreadable.get(os.path.basename(path)):
            raise OSError(code, os.strerror(code))
        return super().read_file(path, **options)

    def write_file(self, path, text, **options):
        with self._writing(path):
            super().write_file(path, text, **options)

    def write_within(self, name, text, **options):
        with self._writing(name):
            return super().write_within(name, text, **options)

    def store(self, name, text):
        with self._writing(name):
            super().store(name, text)

    @contextmanager
    def _writing(self, path):
        node = self.life.stage.node
        self.life.gate("write", path)
        with node.lock:
            self.life.require_alive()
            try:
                yield
            finally:
                node.machine.sync()  # the kernel acts on a write before it returns

    @contextmanager
    def lock(self, name, **options):
        life, kind = self.life, os.path.basename(name).removesuffix(".lock")
        life.gate("lock", name)
        with ExitStack() as held:
            held.enter_context(super().lock(name, **options))
            if kind == "daemon":  # the life keeps it, so that a kill frees it at once
                life.keep_presence(held.pop_all())
                held.callback(life.release_presence)
            elif kind in ("machine", "containers"):
                held.enter_context(life.stage.making_pass(kind))
            yield


class NodeClock(Clock):
    def __init__(self, life):
        self.life = life

    def now(self):
        return self.life.stage.node.clock.now()

    def sleep(self, seconds):
        self.life.require_alive()
        super().sleep(seconds)


class GatedSystemd(Systemd):
    def __init__(self, life, sysroot):
        super().__init__(sysroot)
        self.life = life

    def call(self, method, signature, body, **options):
        of_a_container = method == "SetUnitProperties" and body[0].endswith(".scope")
        with self.life.calling(method, ("containers", body[0]) if of_a_container else ("systemd", None)):
            return super().call(method, signature, body, **options)


class GatedApi(Api):
    def __init__(self, life, kubeconfig, **options):
        super().__init__(kubeconfig, **options)
        self.life, self._hurried = life, self.timeout

    def request(self, method, path, *, query=None, body=None, **options):
        if method == "GET" or (query or {}).get("dryRun"):
            key = None
        elif method == "PATCH" and "/nodes/" in path:
            key = "request" if is_request(body) else "machine", guard_of(body)
        else:
            key = "api", path
        with self.life.calling(path, key):
            self.timeout = self._hurried if self.life.stage.hangs else _UNHURRIED
            return super().request(method, path, query=query, body=body, **options)

    def open(self, *arguments, **options):
        self.life.require_alive()
        return super().open(*arguments, **options)


class GatedRuntime:
    """A client's timeout is fixed, so there is one for each."""

    def __init__(self, life, endpoint, *, timeout):
        self.life = life
        self._hurried, self._unhurried = (cri.Client(endpoint, timeout=t) for t in (timeout, _UNHURRIED))

    def close(self):
        self._hurried.close()
        self._unhurried.close()

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, *arguments, **options):
        key = ("containers", options.get("oom_score_adj") or 0) if method.startswith("update") else None
        with self.life.calling(method, key):
            client = self._hurried if self.life.stage.hangs else self._unhurried
            return getattr(client, method)(*arguments, **options)


@dataclass(frozen=True)
class Seams:
    """A test that wants a part to misbehave gives a subclass."""

    sysroot: type = GatedSysroot
    api: type = GatedApi

    def wire(self, life, settings):
        sysroot = self.sysroot(life)
        return Wiring(
            sysroot,
            settings,
            clock=NodeClock(life),
            systemd=GatedSystemd(life, sysroot),
            connect_api=partial(self.api, life),
            connect_cri=partial(GatedRuntime, life),
        )
