"""The product's processes: threads that can be killed at any read or write, and real processes.

A `Life` is one process's threads. Each of its reads and writes passes a gate, at which a schedule can
hold it while the world changes. Once it is killed no gate lets it through, so no handler, `finally` or
other thread of it writes again; a request that it had already sent may still land, as after SIGKILL.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import structlog
from hotplug.reconcile.edges import Edges

from cri.channel import Channel
from hotplug.cli.sysroot import open_sysroot
from hotplug.cluster.api import Api
from hotplug.daemon.service import Daemon
from hotplug.host import store, sysroot, systemd
from hotplug.model.errors import HotplugError
from hotplug.reconcile.observe import Observer

_real_time = time.time
_UNHURRIED = 60


class Killed(BaseException):
    pass


def _life():
    return getattr(threading.current_thread(), "life", None)


class Trap:
    """Holds the thread that is about to make the `count`th read or write from now."""

    def __init__(self, kind, count):
        self.kind, self.left = kind, count
        self.sprung, self.released = threading.Event(), threading.Event()
        self.life = None


class Stage:
    """What the lives on one node share."""

    def __init__(self, node, referee, settings):
        self.node, self.referee, self.settings = node, referee, settings
        self.lives = []
        self.trap = self.last_trap = None
        self.passes = set()
        self.active_at = 0.0
        self.writes = 0
        self.hangs = False
        """A server is set to hang. Only then do the short timeouts apply, so a busy machine trips none."""
        self.lock = threading.Lock()

    def set_trap(self, kind, count):
        self.trap = self.last_trap = Trap(kind, count)
        return self.last_trap

    def gate(self, life, kind):
        with self.lock:
            if kind == "write":
                life.writes += 1
                life.dead |= life.writes == life.killed_at
            trap = self.trap
            counts = not life.dead and (kind == "write" or threading.current_thread() in self.passes)
            self.writes += counts and kind == "write"
            if trap and counts and trap.kind == kind:
                trap.left -= 1
            if sprung := trap and not trap.left:
                self.trap, trap.life = None, life
        if sprung:
            trap.sprung.set()
            trap.released.wait()
        if life.dead:
            raise Killed

    def idle_for(self):
        return 0 if self.passes else time.monotonic() - self.active_at


class Life:
    def __init__(self, stage, work, *, name, killed_at=0):
        self.stage, self.name = stage, name
        self.dead, self.killed_at, self.writes = False, killed_at, 0
        self.result = self.error = None
        self.edges = Edges(open_sysroot(stage.node.sysroot), stage.settings)
        self.threads, self.log = [], []
        self._main = threading.Thread(target=self._run, args=(work,), daemon=True)
        self.adopt(self._main)
        stage.lives.append(self)
        stage.active_at = time.monotonic()
        self._main.start()

    @property
    def running(self):
        return self._main.is_alive() and not self.dead

    def adopt(self, thread):
        def run(work=thread.run):
            try:
                work()
            except Killed:
                pass
            except BaseException as error:
                self.stage.node.world.errors.append(error)

        thread.life, thread.run = self, run
        self.threads.append(thread)

    def kill(self):
        self.dead = True

    def join(self):
        self._main.join(30)
        assert not self._main.is_alive(), f"{self.name} has not ended"
        return self

    def _run(self, work):
        try:
            self.result = work(self.edges)
        except HotplugError as error:
            self.error = error
        finally:
            self.edges.close()
        if not self.dead:
            self.stage.referee.ended(self)


class DaemonLife(Life):
    def __init__(self, stage):
        self.daemon = None
        self._built = threading.Event()
        super().__init__(stage, self._serve, name="daemon")
        self._built.wait(30)

    def kill(self):
        super().kill()
        self.daemon.stop()

    def terminate(self):
        self.daemon.stop()

    def wake(self):
        self.daemon._look_again()

    def _serve(self, edges):
        self.daemon = Daemon(edges)
        self._built.set()
        self.daemon.run()


class DaemonProcess:
    """`hotplug run`, as systemd would start it."""

    name = "daemon"

    def __init__(self, stage):
        timings = {
            f"HOTPLUG_{name.upper()}": str(value)
            for name in stage.settings.__struct_fields__
            if isinstance(value := getattr(stage.settings, name), float | bool | str)
        }
        self.log = []
        self._process = subprocess.Popen(
            [sys.executable, "-m", "hotplug", "run", "--sysroot", stage.node.sysroot],
            env=os.environ | timings,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        stage.lives.append(self)
        self._started.wait(60)
        assert self.running, self.log

    @property
    def running(self):
        return self._process.poll() is None

    def kill(self):
        self._process.kill()
        self._process.wait()

    def wake(self):
        """Its timers are real ones."""

    def join(self):
        self._reader.join(30)

    def _read(self):
        with self._process.stderr as lines:
            for text in lines:
                line = json.loads(text) if text.startswith("{") else {"event": "internal error", "text": text}
                line.pop("timestamp", None)
                self.log.append(line)
                if line["event"] == "started":
                    self._started.set()
        self._started.set()


def _file_read(original):
    def read(*args, **kwargs):
        if life := _life():
            life.stage.gate(life, "read")
        return original(*args, **kwargs)

    return read


def _file_write(original):
    def write(*args, **kwargs):
        if not (life := _life()):
            return original(*args, **kwargs)
        life.stage.gate(life, "write")
        # The kernel acts on a write before it returns; the simulator's has to be told to.
        with life.stage.node.lock:
            if life.dead:
                raise Killed
            try:
                return original(*args, **kwargs)
            finally:
                life.stage.node.machine.sync()

    return write


def _remote(original, describe):
    """`describe` gives a write's name, by which the referee knows it when it lands; None for a read."""

    def call(*args, **kwargs):
        if not (life := _life()):
            return original(*args, **kwargs)
        key = describe(*args, **kwargs)
        life.stage.gate(life, "write" if key else "read")
        client, settings = args[0], life.stage.settings
        if isinstance(client, Api):
            client.timeout = settings.api_timeout if life.stage.hangs else _UNHURRIED
        elif isinstance(client, Channel):
            client._timeout = settings.cri_timeout if life.stage.hangs else _UNHURRIED
        with life.stage.referee.sending(key, life):
            return original(*args, **kwargs)

    return call


def _api_write(_api, method, path, *, query=None, body=None, **_):
    if method == "GET" or (query or {}).get("dryRun"):
        return None
    return ("machine", body["metadata"].get("resourceVersion")) if method == "PATCH" else ("api", path)


def _cri_write(_channel, method, request, *, repeat=True):
    return ("containers", request.linux.oom_score_adj) if repeat and method.startswith("Update") else None


def _watch(original):
    def open_(*args, **kwargs):
        if (life := _life()) and life.dead:
            raise Killed
        return original(*args, **kwargs)

    return open_


def _pass(original):
    @contextmanager
    def locked(root, name, **kwargs):
        if not (life := _life()) or name not in ("machine", "containers"):
            with original(root, name, **kwargs):
                yield
            return
        stage, thread = life.stage, threading.current_thread()
        stage.gate(life, "lock")
        with original(root, name, **kwargs):
            stage.referee.pass_begins(name)
            stage.passes.add(thread)
            try:
                yield
            finally:
                stage.active_at = time.monotonic()
                stage.passes.discard(thread)

    return locked


def _node_time():
    """The product reads the node's clock, which the simulator derives from the real one."""
    life = _life()
    return life.stage.node.clock.offset + _real_time() if life and _asked_by_product() else _real_time()


def _asked_by_product():
    module = sys._getframe(2).f_globals["__name__"]
    return module.startswith("hotplug.") and not module.startswith("hotplug.sim")


def _keep_line(_logger, level, line):
    if (life := _life()) and not life.dead:
        life.log.append(line | {"level": level})
    raise structlog.DropEvent


@contextmanager
def gates():
    def start(thread, original=threading.Thread.start):
        if (life := _life()) and not hasattr(thread, "life") and thread.name != "sim":
            life.adopt(thread)
        original(thread)

    def everywhere(original, wrapped):
        for name, module in list(sys.modules.items()):
            if name.startswith("hotplug.") and vars(module).get(original.__name__) is original:
                patch.setattr(module, original.__name__, wrapped)

    logging = structlog.get_config()
    with pytest.MonkeyPatch.context() as patch:
        everywhere(sysroot.read_text, _file_read(sysroot.read_text))
        everywhere(sysroot.write_text, _file_write(sysroot.write_text))
        everywhere(sysroot.replace_file, _file_write(sysroot.replace_file))
        patch.setattr(subprocess, "run", _file_write(subprocess.run))  # a child takes parts offline
        everywhere(store.pass_lock, _pass(store.pass_lock))
        everywhere(systemd.call, _remote(systemd.call, lambda *_, **__: ("systemd", None)))
        patch.setattr(Api, "request", _remote(Api.request, _api_write))
        patch.setattr(Api, "open", _watch(Api.open))
        patch.setattr(Channel, "call", _remote(Channel.call, _cri_write))
        patch.setattr(threading.Thread, "start", start)
        patch.setattr(time, "time", _node_time)
        patch.setitem(Observer.__init__.__kwdefaults__, "clock", _node_time)
        structlog.configure(
            processors=[structlog.processors.format_exc_info, _keep_line], cache_logger_on_first_use=False
        )
        try:
            yield
        finally:
            structlog.configure(**logging)
