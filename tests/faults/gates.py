"""The product's ways out of its process, each with a gate at which a schedule can hold or kill it."""

import threading
import time
from contextlib import contextmanager
from functools import partial

import cri
from hotplug.cli.wiring import Wiring
from hotplug.cluster.api import Api
from hotplug.host.clock import Clock
from hotplug.host.systemd import Systemd
from hotplug.model.request import REQUEST
from hotplug.sim.sysroot import SimSysroot

_UNHURRIED = 60


class Killed(BaseException):
    pass


def gated_wiring(life):
    sysroot = GatedSysroot(life)
    return Wiring(
        sysroot,
        life.stage.settings,
        clock=NodeClock(life.stage.node),
        systemd=GatedSystemd(life, sysroot),
        connect_api=partial(GatedApi, life),
        connect_cri=partial(GatedRuntime, life),
    )


class NodeClock(Clock):
    def __init__(self, node):
        self._node = node

    def now(self):
        return self._node.clock.now()


class GatedSysroot(SimSysroot):
    def __init__(self, life):
        super().__init__(life.stage.node.sysroot)
        self._life, self._stage = life, life.stage

    def read_file(self, *arguments, **options):
        self._stage.gate(self._life, "read")
        return super().read_file(*arguments, **options)

    def write_file(self, *arguments, **options):
        with self._writing():
            super().write_file(*arguments, **options)

    def write_within(self, *arguments, **options):
        with self._writing():
            return super().write_within(*arguments, **options)

    def store(self, name, text):
        with self._writing():
            super().store(name, text)

    @contextmanager
    def _writing(self):
        self._stage.gate(self._life, "write")
        # The kernel acts on a write before it returns; the simulator's has to be told to.
        with self._stage.node.lock:
            if self._life.dead:
                raise Killed
            try:
                yield
            finally:
                self._stage.node.machine.sync()

    @contextmanager
    def lock(self, name, **options):
        stage, thread = self._stage, threading.current_thread()
        loop = name.rpartition("/")[2].removesuffix(".lock")
        stage.gate(self._life, "lock")
        with super().lock(name, **options):
            if loop not in ("machine", "containers"):
                yield
                return
            stage.referee.pass_begins(loop)
            stage.passes.add(thread)
            try:
                yield
            finally:
                stage.active_at = time.monotonic()
                stage.passes.discard(thread)


def _sending(life, key):
    """`key` is a write's name, by which the referee knows it when it lands; None for a read."""
    life.stage.gate(life, "write" if key else "read")
    return life.stage.referee.sending(key, life)


class GatedSystemd(Systemd):
    def __init__(self, life, sysroot):
        super().__init__(sysroot)
        self._life = life

    def call(self, *arguments, **options):
        with _sending(self._life, ("systemd", None)):
            return super().call(*arguments, **options)


class GatedApi(Api):
    def __init__(self, life, *arguments, **options):
        super().__init__(*arguments, **options)
        self._life = life

    def request(self, method, path, **options):
        stage = self._life.stage
        with _sending(self._life, _api_write(method, path, **options)):
            self.timeout = stage.settings.api_timeout if stage.hangs else _UNHURRIED
            return super().request(method, path, **options)

    def open(self, *arguments, **options):
        if self._life.dead:
            raise Killed
        return super().open(*arguments, **options)


def _api_write(method, path, *, query=None, body=None, **_):
    if method == "GET" or (query or {}).get("dryRun"):
        return None
    if method != "PATCH" or body["metadata"].get("annotations", {}).keys() == {REQUEST}:
        return "api", path
    return "machine", body["metadata"].get("resourceVersion")


class GatedRuntime(cri.Client):
    def __init__(self, life, *arguments, **options):
        super().__init__(*arguments, **options)
        channel, stage = self._channel, life.stage

        def call(method, request, *, repeat=True, original=channel.call):
            update = repeat and method.startswith("Update")
            with _sending(life, ("containers", request.linux.oom_score_adj) if update else None):
                channel._timeout = stage.settings.cri_timeout if stage.hangs else _UNHURRIED
                return original(method, request, repeat=repeat)

        channel.call = call
