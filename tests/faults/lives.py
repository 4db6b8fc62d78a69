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

from hotplug.cli.run import build_daemon
from hotplug.model.errors import HotplugError
from tests.faults.gates import Killed, gated_wiring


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
            with gated_wiring(self) as wiring:
                self.result = work(wiring)
        except HotplugError as error:
            self.error = error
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

    def _serve(self, wiring):
        self.daemon = build_daemon(wiring)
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


def _keep_line(_logger, level, line):
    if (life := _life()) and not life.dead:
        life.log.append(line | {"level": level})
    raise structlog.DropEvent


@contextmanager
def tracking_threads():
    """A thread that the product starts, and what it logs, belong to the life that started it."""

    def start(thread, original=threading.Thread.start):
        if (life := _life()) and not hasattr(thread, "life") and thread.name != "sim":
            life.adopt(thread)
        original(thread)

    logging = structlog.get_config()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", start)
        structlog.configure(
            processors=[structlog.processors.format_exc_info, _keep_line], cache_logger_on_first_use=False
        )
        try:
            yield
        finally:
            structlog.configure(**logging)
