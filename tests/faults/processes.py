"""Schedules for a real `hotplug run` process, which gets SIGKILL while a write awaits its answer."""

import random
import threading

from tests.faults.actions import CHANGES, TROUBLE
from tests.faults.lives import DaemonProcess
from tests.faults.schedule import Step, play, replayable
from tests.faults.trial import Trial, quick_settings

# A real process has the real clock, and the simulator hears of its writes to files a moment late.
_UNSUITED = ("clock-", "container-exits", "pid-reused", "second_daemon", "spoil_record", "spoil_reads")
_TIMINGS = {"api_timeout": 5.0, "cri_timeout": 5.0, "check_interval": 0.05, "retry_max": 0.2}


def run(seed, *, patience=60, rounds=3, fence=True):
    rng = random.Random(seed)
    faults = [name for name in TROUBLE if not name.startswith(_UNSUITED)]
    trial = Trial(settings=quick_settings(**_TIMINGS, fence=fence), admin=seed % 2 == 0, patience=patience)
    trial.make_daemon = DaemonProcess
    with replayable(trial, f"--real --seed {seed}" + " --no-fence" * (not fence)), trial:
        for _ in range(rounds):
            trial.ensure_daemon()
            trial.settle()
            killed = _kill_at_write(trial, rng.randint(1, 6), list(trial.daemons))
            actions = [
                "add_waiting_pods",
                "kubelet_lags",
                "plug_memory",
                rng.choice(CHANGES).__name__,
                rng.choice(faults),
            ]
            play(trial, [Step(name, 4 * rng.randrange(100) + 1, "now") for name in actions])
            if not killed.wait(1):  # the fault is holding the writes up
                trial.heal()
                killed.wait(1)
            with trial.node.lock:
                trial.node.world.hooks.pop()
            trial.daemons = [daemon for daemon in trial.daemons if daemon.running]
        trial.ensure_daemon()
        trial.conclude()
    return trial


def _kill_at_write(trial, count, victims):
    killed, writes = threading.Event(), []

    def hook(write):
        writes.append(write)
        if len(writes) >= count and not killed.is_set():
            for victim in victims:
                victim.kill()
            trial.trace.append(f"SIGKILL to {len(victims)} after {write.target}")
            trial.done["sigkill"] += len(victims)
            killed.set()

    trial.node.on_write(hook)
    return killed
