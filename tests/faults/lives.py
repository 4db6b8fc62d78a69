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

import structlog

from hotplug.cli.logs import LogOnce
from hotplug.cli.run import build_daemon
from hotplug.model.errors import HotplugError

_thread = threading.local()
"""Its `life` is the one whose gates this thread passes."""

Killed = SystemExit
"""The one exception that ends a thread quietly. A subclass of it would print a traceback."""


class Trap:
    """Holds the thread that is about to make the `count`th read or write of a name with `ending`."""

    def __init__(self, kind, count, ending):
        self.kind, self.left, self.ending = kind, count, ending
        self.sprung, self.released = threading.Event(), threading.Event()
        self.life = None


class Stage:
    """What the lives on one node share."""

    def __init__(self, node, referee, settings, seams):
        self.node, self.referee, self.settings, self.seams = node, referee, settings, seams
        self.lives = []
        self.trap = self.last_trap = None
        self.passes = set()
        self.active_at = 0.0
        self.writes = 0
        self.hangs = False
        """A server is set to hang. Only then do the short timeouts apply, so a busy machine trips none."""
        self.unreadable = {}
        """The errno with which the reads of files of each name fail."""
        self.present = {}
        """The daemons that hold the lock by which a command knows of them."""
        self.lock = threading.Lock()

    def set_trap(self, kind, count, ending=""):
        self.trap = self.last_trap = Trap(kind, count, ending)
        return self.last_trap

    def gate(self, life, kind, name):
        with self.lock:
            if kind == "write":
                life.writes += 1
                life.dead |= life.writes == life.killed_at
            trap = self.trap
            counts = not life.dead and (kind == "write" or threading.current_thread() in self.passes)
            self.writes += counts and kind == "write"
            if trap and counts and trap.kind == kind and name.endswith(trap.ending):
                trap.left -= 1
            if sprung := trap and not trap.left:
                self.trap, trap.life = None, life
        if sprung:
            trap.sprung.set()
            trap.released.wait()

    @contextmanager
    def making_pass(self, kind):
        self.referee.pass_begins(kind)
        self.passes.add(threading.current_thread())
        try:
            yield
            if kind == "machine":
                self.referee.pass_ends()
        finally:
            self.active_at = time.monotonic()
            self.passes.discard(threading.current_thread())

    def idle_for(self):
        return 0 if self.passes else time.monotonic() - self.active_at


class Life:
    """`work` gets a Wiring of its own. A `remote` life runs on another machine."""

    def __init__(self, stage, work, *, name, killed_at=0, settings=None, remote=False):
        self.stage, self.name, self.remote = stage, name, remote
        self.dead, self.killed_at, self.writes = False, killed_at, 0
        self.result = self.error = None
        self.wiring = stage.seams.wire(self, settings or stage.settings)
        self.threads, self.log, self.log_once = set(), [], LogOnce()
        self._main = threading.Thread(target=self._run, args=(work,), daemon=True)
        with stage.lock:
            self.attended = bool(stage.present)
            """Some daemon has run at every moment of this life."""
            stage.lives.append(self)
        stage.active_at = time.monotonic()
        self._main.start()

    @property
    def running(self):
        return self._main.is_alive() and not self.dead

    def require_alive(self):
        _thread.life = self
        self.threads.add(threading.current_thread())
        if self.dead:
            raise Killed

    def gate(self, kind, name):
        self.stage.gate(self, kind, name)
        self.require_alive()

    @contextmanager
    def calling(self, name, key):
        """`key` is how the referee knows a write when it lands; None for a read."""
        self.gate("write" if key else "read", name)
        with self.stage.referee.sending(key, self):
            yield

    def keep_presence(self, lock):
        with self.stage.lock:
            if self.dead:  # killed as it took the lock, which the kernel would have freed
                lock.close()
                raise Killed
            self.stage.present[self] = lock
            assert len(self.stage.present) == 1, "two daemons run at once"

    def release_presence(self):
        with self.stage.lock:
            if lock := self.stage.present.pop(self, None):
                for life in self.stage.lives:
                    life.attended &= bool(self.stage.present)
                lock.close()

    def kill(self):
        self.dead = True
        self.release_presence()  # as the kernel would, without waiting for the threads to unwind

    def join(self):
        self._main.join(30)
        assert not self._main.is_alive(), f"{self.name} has not ended"
        return self

    def _run(self, work):
        try:
            with self.wiring:
                self.require_alive()
                self.result = work(self.wiring)
        except HotplugError as error:
            self.error = error
        except Killed:
            pass
        except BaseException as error:
            self.stage.node.world.errors.append(error)
        if not self.dead:
            self.stage.referee.ended(self)


class DaemonLife(Life):
    def __init__(self, stage):
        self.daemon, self.stopping = None, False
        self._built = threading.Event()
        super().__init__(stage, self._serve, name="daemon")
        self._built.wait(30)

    def kill(self):
        super().kill()
        self.daemon.stop()

    def terminate(self):
        self.stopping = True
        self.daemon.stop()

    def wake(self):
        self.daemon._look_again()

    def _serve(self, wiring):
        """One that finds another running exits, and systemd starts it again."""
        while not (self.stopping or self.dead):
            self.daemon = build_daemon(wiring)
            self._built.set()
            try:
                return None if self.stopping or self.dead else self.daemon.run()
            except HotplugError as error:
                assert "already runs" in str(error), f"the daemon ended by itself: {error}"  # noqa: PT017
        return None


class DaemonProcess:
    """`hotplug run`, as systemd would start it."""

    name, remote = "daemon", False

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
    if (life := getattr(_thread, "life", None)) and not life.dead:
        life.log.append(life.log_once(_logger, level, line) | {"level": level})
    raise structlog.DropEvent


@contextmanager
def logs_kept():
    """Each log line goes to the life that wrote it."""
    logging = structlog.get_config()
    structlog.configure(
        processors=[structlog.processors.format_exc_info, _keep_line], cache_logger_on_first_use=False
    )
    try:
        yield
    finally:
        structlog.configure(**logging)
