"""systemd's start and stop of the kubelet, and transient units, whose commands run as real processes."""

import os
import subprocess
import threading
from typing import Any

from jeepney import Message, new_error, new_method_return

from hotplug.sim.kubelet.checkpoints import KubeletStartError
from hotplug.sim.kubelet.kubelet import Kubelet
from hotplug.sim.systemd import Systemd
from hotplug.sim.world import World

_JOB = ("/org/freedesktop/systemd1/job/1",)


class Units:
    def __init__(self, world: World, systemd: Systemd, kubelet: Kubelet) -> None:
        self._world, self._kubelet = world, kubelet
        self._threads: list[threading.Thread] = []
        self._closed = False
        self.process: subprocess.Popen[str] | None = None
        """The latest command of a transient unit."""
        self.journal: list[str] = []
        systemd.methods |= {
            "StopUnit": self._stop,
            "StartUnit": self._start,
            "StartTransientUnit": self._transient,
        }

    def close(self) -> None:
        with self._world.lock:
            self._closed = True
            if self.process:
                self.process.kill()
        for thread in self._threads:
            thread.join()

    def _stop(self, call: Message) -> Message:
        self._kubelet.stop()
        return new_method_return(call, "o", _JOB)

    def _start(self, call: Message) -> Message:
        self._start_kubelet()
        return new_method_return(call, "o", _JOB)

    def _start_kubelet(self) -> None:
        try:
            self._kubelet.start()
        except KubeletStartError as error:
            self.journal.append(str(error))

    def _transient(self, call: Message) -> Message:
        name, _, properties, _ = call.body
        file = f"run/systemd/transient/{name}"
        with self._world.lock:
            if os.path.exists(self._world.tree.locate(file)):
                return new_error(call, "org.freedesktop.systemd1.UnitExists", "s", (f"Unit {name} exists.",))
            self._world.tree.write(file, "")
            self._threads.append(self._world.spawn(self._run, file, {key: v for key, (_, v) in properties}))
        return new_method_return(call, "o", _JOB)

    def _run(self, file: str, unit: dict[str, Any]) -> None:
        environment = dict(entry.split("=", 1) for entry in unit.get("Environment", ()))
        # Without this a command would act on the machine that runs the simulation.
        environment["HOTPLUG_SYSROOT"] = str(self._world.tree.root)
        for path, words, _ in (*unit["ExecStart"], *unit.get("ExecStopPost", ())):
            with self._world.lock:
                if self._closed:
                    return
                if path.endswith("/systemctl"):
                    self._start_kubelet()
                    continue
                process = self.process = subprocess.Popen(
                    words,
                    env=environment,
                    cwd="/",
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            self.journal += process.communicate()[0].splitlines()
        self._world.tree.remove(file)
