"""Kill a resize before each of its writes and calls, and spoil each call of its driver.

By default a sample runs. With EVERY_FAULT=1, as in `nox -s soak`, all of them do.
"""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pytest
from structlog.testing import capture_logs

from hotplug.cli.run import build_daemon
from hotplug.model.quantity import Amount, parse_whole
from hotplug.model.resize import Wanted
from hotplug.model.vm import HypervisorError, UnfinishedError, VmChange, VmSize
from hotplug.sim import Pod
from tests.integration.resizing import GIB, Resizer, Through
from tests.integration.rig import Rig

EVERY = os.environ.get("EVERY_FAULT") == "1"
START = (4, 4 * GIB)
PODS = (Pod("db", requests={"cpu": "1", "memory": "1Gi"}, priority=100), Pod("batch", requests={"cpu": "1"}))
METHODS = ("list_machines", "read", "resize", "save")
pytestmark = pytest.mark.timeout(900)


@dataclass(frozen=True)
class Scenario:
    cpus: int
    memory: int
    evicts: bool = False

    @property
    def wanted(self):
        """Relative, so that a second run which starts afresh ends at the wrong size."""
        return Wanted(cpus=Amount(self.cpus, relative=True), memory=Amount(self.memory, relative=True))

    @property
    def target(self):
        return START[0] + self.cpus, START[1] + self.memory


SCENARIOS = {
    "grow": Scenario(2, GIB),
    "shrink": Scenario(-1, -2 * GIB),
    "mixed": Scenario(-2, GIB, evicts=True),
}


class Killed(BaseException):
    pass


class Trial(ExitStack):
    """A node with two DIMMs, whose new parts arrive offline, and a referee on each version of its Node."""

    def __init__(self, scenario):
        super().__init__()
        self.scenario, self.time_passed, self.fouls = SCENARIOS[scenario], 0, []

    def __enter__(self):
        self.enter_context(capture_logs())
        rig = self.rig = Rig(self, cpus=START[0], pods=PODS, auto_online=False)
        rig.write("proc/cmdline", "memhp_default_state=online")  # so that a reboot would keep new memory
        for _ in range(2):
            rig.machine.plug_memory("1Gi", online=True)
        self.sim = Resizer(rig, self)
        self.sim.hypervisor.next_start = self.sim.hypervisor.size
        wiring = rig.wiring()
        wiring.clock.now = lambda: time.time() + self.time_passed
        daemon = build_daemon(wiring, dry_run=False)
        thread = threading.Thread(target=daemon.run)
        thread.start()
        self.callback(thread.join)
        self.callback(daemon.stop)
        rig.wait_for(lambda: rig.state().get("readiness") and not rig.node.differences() and self.is_open)
        rig.api.node_handlers.append(lambda _: self.referee())
        self.driver = Through(self.sim.hypervisor, resize=self._refereed)
        return self

    def _refereed(self, resize, *arguments, **more):
        with self.rig.node.lock:
            resize(*arguments, **more)
            self.referee()

    def referee(self):
        machine, offered = self.rig.machine, self.rig.api.node["status"]["capacity"]
        if (
            int(offered["cpu"]) > len(machine.cpus.online)
            or parse_whole(offered["memory"]) > machine.memory.total
        ):
            self.fouls.append(
                f"the Node offered {offered}, with {machine.cpus.online} and {machine.memory.total}"
            )

    @property
    def is_open(self):
        return not (self.rig.api.node["spec"].get("unschedulable") or self.rig.state().get("shrink"))

    def resize(self, driver=None, **options):
        evicts = self.scenario.evicts
        options = {"evict": evicts, "force": evicts, "lease": 0.2, "settle": 0.3} | options
        return self.sim.call(self.scenario.wanted, driver=driver or self.driver, **options)

    def resize_until_killed(self, step):
        """The step that it did not live to take; None if it ended first."""
        steps, fatal, main = itertools.count(), [], threading.current_thread()

        def mortal(name):
            def call(real, *arguments, **more):
                if not fatal and arguments[:1] != ("GET",) and next(steps) == step:
                    fatal.append(f"{name} {str(more.get('body', ''))[-400:]}")
                if not fatal:
                    return real(*arguments, **more)
                raise Killed if threading.current_thread() is main else HypervisorError("dead")

            return call

        api, self.sim.api = self.sim.api, Through(self.sim.api, request=mortal("request"))
        try:
            result = self.resize(Through(self.driver, **{name: mortal(name) for name in METHODS}))
            assert fatal or result.status == "resized", result.error
        except Killed:
            pass
        self.sim.api = api
        return next(iter(fatal), None)

    def nobody_comes_back(self):
        rig = self.rig

        def idle():
            request = rig.api.annotations.get("hotplug.internal/request")
            response = rig.state().get("response", {})
            return not request or (response.get("id", "?") in request and response["phase"] == "done")

        rig.wait_for(idle)
        self.time_passed = 3600
        rig.wait_for(lambda: self.is_open and not rig.node.differences())
        if self.scenario.cpus < 0 and self.scenario.memory < 0:  # the others' arrivals wait for a command
            self.sim.assert_true_and_open()
        self.assert_unharmed()

    def assert_unharmed(self):
        rig = self.rig
        assert self.fouls == []
        assert "ResourcesLost" not in rig.conditions_ever_true()
        assert rig.pod_names() >= ({"db"} if self.scenario.evicts else {"db", "batch"})
        assert not rig.state().get("refused_pods")
        assert not [pod.key for pod in rig.pods if pod.phase == "Failed" or pod.restarts.total()]

    def assert_done(self):
        saved = self.sim.hypervisor.next_start
        assert self.sim.size == (saved.cpus, saved.memory_bytes) == self.scenario.target
        self.sim.assert_true_and_open()
        self.assert_unharmed()


def each_kill(scenario, first):
    for step in itertools.count(0, 1) if EVERY else itertools.count(first, 14):
        with Trial(scenario) as trial:
            if not (fatal := trial.resize_until_killed(step)):
                assert step > 8, "it was never killed"
                return
            print(f"killed before step {step}: {fatal}")
            yield trial


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_after_a_kill_the_same_command_picks_up(scenario):
    for trial in each_kill(scenario, first=5):
        assert trial.resize().error is None
        trial.assert_done()
        trial.sim.assert_let_go()


@pytest.mark.parametrize("scenario", SCENARIOS if EVERY else ["shrink"])
def test_after_a_kill_the_deadline_frees_the_node(scenario):
    for trial in each_kill(scenario, first=3):
        trial.nobody_comes_back()


def half_of(vm, change):
    return VmChange(expected=vm.size, size=VmSize(cpus=change.size.cpus, memory_bytes=vm.size.memory_bytes))


class Spoiled(Through):
    """Spoils one call. After `lost`, every later one fails too."""

    def __init__(self, driver, method, index, how):
        super().__init__(driver, **{name: self._spoiling(name) for name in METHODS})
        self._at, self._how, self._calls = (method, index), how, []
        self.struck, self.late = False, lambda: None

    def _spoiling(self, name):
        def call(real, *arguments, **more):
            strikes = (name, self._calls.count(name)) == self._at
            self._calls.append(name)
            if self.struck and self._how == "lost":
                raise UnfinishedError("no route.")
            if not strikes:
                return real(*arguments, **more)
            self.struck = True
            if self._how in ("done, but fails", "lost"):
                real(*arguments, **more)
            elif self._how.startswith("half"):
                real(arguments[0], half_of(*arguments), **more)
            elif self._how == "late":
                self.late = lambda: real(*arguments, **more)
            if self._how.endswith("succeeds"):
                return None
            raise (UnfinishedError if self._how in ("lost", "late") else HypervisorError)("spoilt.")

        return call


FAULTS = [
    *(("resize", how) for how in ("half, and fails", "late", "half, but succeeds", "undone, but succeeds")),
    ("save", "undone, but succeeds"),
    *itertools.product(METHODS, ("fails", "done, but fails", "lost")),
]
SAMPLE = [
    ("shrink", *FAULTS[0]),
    ("shrink", *FAULTS[1]),
    ("shrink", "resize", "lost"),
    ("grow", "save", "fails"),
]


@pytest.mark.parametrize(
    ("scenario", "method", "how"),
    [(name, *fault) for name in SCENARIOS for fault in FAULTS] if EVERY else SAMPLE,
)
def test_a_spoilt_call_ends_true_and_the_same_command_completes_it(scenario, method, how):
    for index in itertools.count() if EVERY else [0]:
        with Trial(scenario) as trial:
            driver = Spoiled(trial.driver, method, index, how)
            result = trial.resize(driver)
            if not driver.struck:
                assert index, "no call was spoilt"
                return
            print(f"call {index}: {result.error}")
            if "really has" in str(result.error):
                assert (result.after.cpus, result.after.memory_bytes) == trial.sim.size
                trial.sim.assert_true_and_open()
            assert trial.is_open or "stays at the smaller size" in str(result.error)
            driver.late()
            if result.error:
                assert trial.resize().error is None
            trial.assert_done()


def test_a_pod_cannot_land_on_what_a_late_unplug_takes():
    with Trial("shrink") as trial:
        driver = Spoiled(trial.driver, "resize", 0, "late")
        assert "may yet happen" in str(trial.resize(driver).error)
        trial.rig.pods.add(Pod("latecomer", requests={"memory": "2Gi"}))
        driver.late()
        trial.nobody_comes_back()
        assert (trial.sim.size, trial.rig.pods.get("latecomer").phase) == ((3, 2 * GIB), "Pending")


def test_a_hypervisor_that_goes_on_counting_a_cpu_is_not_believed():
    def counting(read, vm):
        found = read(vm)
        return replace(found, size=VmSize(cpus=START[0], memory_bytes=found.size.memory_bytes))

    with Trial("shrink") as trial:
        result = trial.resize(Through(Spoiled(trial.driver, "resize", 0, "done, but fails"), read=counting))
        assert (result.error, result.after.cpus) == (None, 3)
        assert "still counts 4 CPUs" in result.warnings[-1]
        trial.assert_done()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL] if EVERY else [signal.SIGINT])
def test_a_real_signal_while_the_real_command_waits_for_a_budget(ending):
    with Trial("mixed") as trial:
        trial.rig.pods.set_budget("batch", 0)
        words = ["sim", "--cpus", "-2", "--memory", "+1Gi", "--evict", "--force"]
        heeding = ["env", "--default-signal=INT"]  # a shell's background job ignores it
        command = [*heeding, sys.executable, "-m", "hotplug", "resize", *words, *trial.sim.flags]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            assert any("disruption budget" in line for line in process.stdout)
            process.send_signal(ending)
            assert process.wait() == (1 if ending == signal.SIGINT else -ending)
        assert trial.sim.size == (4, 5 * GIB)
        trial.rig.pods.set_budget("batch", 1)
        trial.sim.run(" ".join(words))
        assert trial.sim.size == (2, 5 * GIB)
        trial.sim.assert_true_and_open()
        trial.assert_unharmed()
