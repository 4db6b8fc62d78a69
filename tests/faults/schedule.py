"""A random schedule: a node, settings, and steps that each wait for a given point in the product's work."""

import random
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import structs

from hotplug.model.settings import Settings
from hotplug.sim import Container, Description, Pod, RuntimeSettings
from tests.faults.actions import ACTIONS, CHANGES, LATENESS, LIFE, TROUBLE
from tests.faults.shrinking import ENDINGS, shrink_abort, shrink_prepare
from tests.faults.trial import PODS, Trial, describe, quick_settings

_EXTRA_PODS = (
    Pod("orphan", requests={"memory": "48Mi"}),
    Pod("kata", requests={"memory": "48Mi"}, runtime_handler="kata"),
    Pod("static", requests={"memory": "48Mi"}, static=True),
    Pod("agent", requests={"memory": "48Mi"}, owner="DaemonSet"),
    Pod("db", limits={"memory": "64Mi", "cpu": "100m"}),
)
_GPU = Pod("gpu", containers=(Container("main", {"memory": "160Mi"}, env={"NVIDIA_VISIBLE_DEVICES": "all"}),))
_LASTING = (
    *("update-hangs", "update-fails", "runtime-down", "systemd-down", "kubepods-stuck", "policy-removed"),
    *(
        "meminfo-vanishes",
        "run-full",
        "run-read-only",
        "kubelet_down",
        "kubelet_stalls",
        "spoil_reads",
        "wait",
    ),
)


@dataclass(frozen=True)
class Step:
    action: str
    form: int = 0
    when: str = "idle"
    """`now`, `idle`, or just before the product's `count`th `read` or `write`."""
    count: int = 0

    def __str__(self):
        return f"{self.when} {self.count or ''}: {self.action}({self.form})"


@dataclass(frozen=True)
class Schedule:
    description: Description
    settings: Settings
    admin: bool
    steps: tuple[Step, ...]


def draw(seed, *, fence=True):
    rng = random.Random(seed)

    def mostly(usual, *others):
        return usual if rng.random() < 0.75 else rng.choice(others)

    def step(action, *whens):
        when = rng.choice(whens)
        count = {"write": rng.choice((1, 1, 2, 2, 3, 4, 5, 7, 10)), "read": rng.randint(1, 70)}.get(when, 0)
        return Step(action, rng.randrange(420), when, count)

    def interruption(*more):
        life = [each.__name__ for each in (*LIFE, *CHANGES, *more)]
        pool = rng.choice((["sigkill", "sigkill", "sigterm"], list(TROUBLE), life))
        return step(rng.choice(pool), "write", "write", "read", "idle")

    static_memory = {"memory_manager_policy": "Static", "eviction_hard": {"memory.available": "100Mi"}}
    static = mostly({}, {"cpu_manager_policy": "static"}, static_memory, {})
    kubelet = {"cgroup_driver": mostly("systemd", "cgroupfs"), "memory_qos": mostly(False, True), **static}
    description = describe(
        policy=mostly("current", "older", "absent"),
        runtime=RuntimeSettings(oci=mostly("runc", "crun")),
        kubelet=kubelet | {"watch_lag": mostly(0, 0.005, 0.02)},
        pods=(*PODS, rng.choice(_EXTRA_PODS)),
    )
    online = mostly(False, True)
    settings = quick_settings(
        on_unplug=mostly("report", "cordon", "evict"),
        online_cpus=online,
        online_memory=online,
        fence=fence,
        fence_timeout=rng.choice((0.1, 20.0)),
    )
    steps = [Step("settle")] if rng.random() < 0.85 else []
    for _ in range(rng.randint(2, 4)):
        if rng.random() < 0.5:
            steps.append(step(rng.choice(list(TROUBLE)), "now"))
        if rng.random() < 0.4:
            steps.append(step(rng.choice(LIFE).__name__, "now"))
        if waiting := rng.random() < 0.6:
            steps.append(step("add_waiting_pods", "now", "idle"))
        if late := rng.random() < 0.5:
            steps.append(step(rng.choice(LATENESS).__name__, "now"))
        shrinks = rng.random() < 0.2
        if waiting and not shrinks:
            steps.append(step(rng.choice(("plug_cpu", "plug_memory")), "now"))
        for change in [shrink_prepare] if shrinks else rng.choices(CHANGES, k=rng.randint(1, 2)):
            steps.append(step(change.__name__, "now"))
        for _ in range(rng.randint(0, 2) if shrinks else rng.randint(1, 3)):
            steps.append(interruption(*[shrink_abort] * 8 * shrinks))
        if late:
            steps.append(step(rng.choice(("kubelet_crosses", "outlast_fence", "sigterm")), "write", "idle"))
        if shrinks:
            steps.append(Step("settle" if rng.random() < 0.6 else "wait"))
            if waiting:  # for the raise that ends the shrink
                steps += [step("add_waiting_pods", "now"), step(rng.choice(LATENESS).__name__, "now")]
            steps += [step(rng.choice(ENDINGS).__name__, "now"), interruption()]
        steps.append(Step("settle" if rng.random() < 0.25 else "wait"))
    admin = rng.random() < 0.5
    if rng.random() < 0.2:
        steps += restless(rng.choice((("plug_memory", "unplug_memory"), ("balloon", "balloon"))))
    # Every schedule ends with a change that a lasting fault may keep from being followed.
    steps += [step(rng.choice(_LASTING), "now"), step(rng.choice(CHANGES).__name__, "now")]
    if rng.random() < 0.3:
        steps.insert(rng.randrange(3), step("neighbour", "now"))
    if fence and rng.random() < 0.2:
        settings = structs.replace(settings, fence="cordon")
    if rng.random() < 0.5:
        # A limit from a LimitRange makes the volume show this for ever, which is the allocatable of 4 CPUs.
        limits = {"cpu": "3800m"} if rng.random() < 0.1 else {}
        own = Pod("hotplug", {"cpu": 0}, limits, namespace="kube-system", owner="DaemonSet", witness=True)
        description = structs.replace(description, pods=(*description.pods, own))
        # Ahead of the lasting fault at the end, or of everything.
        at = rng.choice((0, len(steps) - 2))
        steps[at:at] = there_and_back(rng, interruption)
    for action, times in (("use_swap", rng.randint(0, 3)), ("churn_pods", rng.randint(0, 1))):
        for _ in range(times):
            steps.insert(rng.randrange(len(steps)), step(action, "now", "idle", "write"))
    if rng.random() < 0.3:
        description = structs.replace(description, pods=(*description.pods, _GPU))
    description = structs.replace(description, swap_peak=mostly(True, False))
    return Schedule(description, settings, admin, tuple(steps))


def there_and_back(rng, interruption):
    """A raise for the witness to prove. Then a late kubelet, whose old copy looks like the next raise."""
    part, form = rng.choice(("cpu", "memory")), rng.choice((1, 2, 3))

    def raised():
        steps = [Step("add_waiting_pods", rng.randrange(3)), Step(f"plug_{part}", form, "now")]
        if rng.random() < 0.3:
            steps.append(interruption())
        return [*steps, Step("await_size", when="now"), Step("outlast_fence")]

    late = Step(rng.choice(LATENESS).__name__, 2)
    fall = [late, Step(f"unplug_{part}", form, "now"), Step("await_size", when="now")]
    first = [Step("settle"), late] if rng.random() < 0.3 else [Step("settle")]
    return [*first, *raised(), *fall, *raised(), Step("kubelet_crosses", form), Step("outlast_fence")]


def restless(actions, count=12):
    return [
        Step(action, form, "idle")
        for _ in range(count)
        for action, form in zip(actions, (3, 6 if "plug" in actions[0] else 4), strict=True)
    ]


def play(trial, steps, *, actions=ACTIONS):
    """Each step at its moment."""
    for step in steps:
        trial.steps += 1
        if step.when in ("read", "write"):
            with trial.held_at(step.when, step.count) as trial.held:
                _act(trial, step, actions)
            trial.held = None
        else:
            if step.when == "idle":
                trial.pause()
            _act(trial, step, actions)
        if step.action == "sigterm":
            trial.await_stops()
        while trial.wanted_daemons:
            trial.wanted_daemons -= 1
            trial.start_daemon()
        trial.raise_violation()


def _act(trial, step, actions):
    trial.trace.append(f"{step}{' (held)' if trial.held else ''}")
    trial.done.update([step.action, *[f"held at a {step.when}"] * bool(trial.held)])
    if step.action == "settle":
        trial.ensure_daemon()
        trial.settle()
    elif step.action == "outlast_fence":
        trial.outlast_fence()
    elif step.action == "await_size":
        trial.await_size()
    elif step.action.startswith("await_"):
        actions[step.action](trial, step.form)
    elif step.action != "wait":
        with trial.changing():
            trial.story.troubled |= step.action in TROUBLE
            actions[step.action](trial, step.form)


@contextmanager
def replayable(trial, arguments):
    """A failure tells what was done and written, and how to run it again."""
    try:
        yield
    except Exception as error:
        logs = (f"{life.name} {n}: {line}" for n, life in enumerate(trial.stage.lives) for line in life.log)
        error.add_note("\n".join([*trial.trace[-150:], *(each for each in logs if "warning" in each)]))
        error.add_note(f"Replay: python -m tests.faults {arguments} --repeat 20 --stop")
        raise


def run(seed, *, patience=30, fence=True, seams=None):
    schedule = draw(seed, fence=fence)
    trial = Trial(
        schedule.description, schedule.settings, admin=schedule.admin, patience=patience, seams=seams
    )
    with replayable(trial, f"--seed {seed}" + " --no-fence" * (not fence)), trial:
        trial.start_daemon()
        play(trial, schedule.steps)
        trial.ensure_daemon()
        trial.conclude()
    return trial
