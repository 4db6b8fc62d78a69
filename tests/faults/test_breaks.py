"""The suite can fail: each of these faults, put in through a seam, is caught by a schedule."""

import json

import pytest

from hotplug.sim import Pod
from hotplug.sim.kubelet.workload import amounts
from tests.faults import schedule
from tests.faults.fence_referee import Violation, allocatable
from tests.faults.referee import PREFIX, figures
from tests.faults.schedule import Step
from tests.faults.seams import GatedApi, GatedSysroot, Seams
from tests.faults.trial import WITNESS, Trial, describe

DRY_RUN = {"dryRun": "All"}


class FakesTheHold(GatedApi):
    """Its dry runs show the hold at work, whether or not a policy keeps it."""

    def request(self, method, path, *, query=None, body=None, **options):
        answer = super().request(method, path, query=query, body=body, **options)
        target = query == DRY_RUN and body["metadata"].get("annotations", {}).get(f"{PREFIX}target")
        if not target:
            return answer
        node = json.loads(answer)
        for entry in target.split(","):
            section, name, size = entry.replace("=", "/").split("/")
            node["status"][section][name] = size
        return json.dumps(node).encode()


class DropsLowerings(GatedApi):
    """It answers a lowering of the Node as if it had been stored."""

    def request(self, method, path, *, query=None, body=None, **options):
        api = self.life.stage.node.api
        if method == "PATCH" and api.registered:
            shown, wanted = figures(api.node), amounts(body.get("status", {}).get("capacity", {}))
            if any(size < shown["capacity", name] for name, size in wanted.items()):
                query = DRY_RUN
        return super().request(method, path, query=query, body=body, **options)


class DropsTheMarker(GatedApi):
    """A marker that was never stored looks like one that the kubelet has removed, which is the proof."""

    def request(self, method, path, *, body=None, **options):
        if allocatable := (body or {}).get("status", {}).get("allocatable"):
            kept = {name: size for name, size in allocatable.items() if not name.startswith(PREFIX)}
            body["status"]["allocatable"] = kept
        return super().request(method, path, body=body, **options)


class ShowsTheLiveNode(GatedApi):
    """After each poke, the witness shows the API server's Node in place of the kubelet's copy."""

    def request(self, method, path, **options):
        node = self.life.stage.node
        answer = super().request(method, path, **options)
        with node.lock:
            if method == "PATCH" and "/pods/" in path and node.api.registered and WITNESS in node.pods:
                node.kubelet._volumes.sync(node.pods.get(WITNESS), allocatable(node.api.node))
        return answer


class DropsTheLastWrites(GatedApi):
    """It stores nothing for a daemon that is stopping, and answers as if it had."""

    def request(self, method, path, *, query=None, **options):
        if method == "PATCH" and getattr(self.life, "stopping", False):
            query = DRY_RUN
        return super().request(method, path, query=query, **options)


class HidesProblems(GatedApi):
    """Whatever HotPlugPending is sent, it stores UpToDate."""

    def request(self, method, path, *, body=None, **options):
        for each in (body or {}).get("status", {}).get("conditions", ()):
            if each["type"] == "HotPlugPending":
                each |= {"status": "False", "reason": "UpToDate"}
        return super().request(method, path, body=body, **options)


class MissesFalls(GatedSysroot):
    """MemTotal never seems to fall."""

    most = ""

    def read_file(self, path, **options):
        text = super().read_file(path, **options)
        if path.endswith("proc/meminfo"):
            text = self.most = max(self.most or text, text, key=lambda each: int(each.split()[1]))
        return text


class MisreadsScores(GatedSysroot):
    """Every process seems to have chosen its own."""

    def read_file(self, path, **options):
        text = super().read_file(path, **options)
        return "-500" if path.endswith("oom_score_adj") else text


class HidesSwapUse(GatedSysroot):
    """No container seems ever to have swapped."""

    def read_file(self, path, **options):
        return "0" if path.endswith("memory.swap.peak") else super().read_file(path, **options)


class HidesTheDaemon(GatedSysroot):
    def path(self, name):
        hidden = self.life.name != "daemon" and name.endswith("daemon.lock")
        return super().path(name + ".hidden" * hidden)


# The seams, the complaint, and a seed that soon meets it. Later seeds follow if that does not.
BREAKS = {
    "a dry run that lies": (Seams(api=FakesTheHold), "advertised what the kubelet would take back", 0),
    "a lowering that is lost": (Seams(api=DropsLowerings), "was lowered before the Node's", 0),
    "a false proof": (Seams(api=DropsTheMarker), "neither proved nor taken back", 0),
    "a last lift that is lost": (Seams(api=DropsTheLastWrites), "left closed by a daemon that ended", 51),
    "scores that are misread": (Seams(sysroot=MisreadsScores), "oom_score_adj", 0),
    "a daemon that commands cannot see": (Seams(sysroot=HidesTheDaemon), "more than its request", 0),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_seam_is_caught(name):
    seams, complaint, first = BREAKS[name]

    def caught(seed):
        try:
            schedule.run(seed, patience=5, seams=seams)
        except Violation as violation:  # a fault may break some other rule first
            return violation if complaint in str(violation) else None

    violation = next(filter(None, map(caught, range(first, first + 200))))

    assert "Replay: python -m tests.faults --seed" in violation.__notes__[-1]


def play(steps, *, seams=None, period=None, then=lambda trial: None):
    with Trial(seams=seams) as trial:
        trial.referee.damping.period = period or trial.referee.damping.period
        trial.start_daemon()
        trial.settle()
        schedule.play(trial, steps)
        then(trial)


def test_a_swap_limit_that_is_lowered_beneath_its_use_is_caught():
    steps = [Step("settle"), Step("use_swap", 4), Step("plug_memory", 2), Step("settle")]
    with pytest.raises(Violation, match="beneath its peak"):
        play(steps, seams=Seams(sysroot=HidesSwapUse))


def test_an_update_of_a_container_that_is_swapping_is_caught():
    steps = [Step("settle"), Step("use_swap", 1), Step("plug_memory", 2), Step("settle")]
    with pytest.raises(Violation, match="no swap for a moment"):
        play(steps, seams=Seams(sysroot=HidesSwapUse))


def test_a_false_witness_is_caught():
    namespace, name = WITNESS.split("/")
    description = describe(pods=(Pod(name, namespace=namespace, witness=True),))

    def raise_unheard():
        with Trial(description, seams=Seams(api=ShowsTheLiveNode)) as trial:
            trial.start_daemon()
            trial.settle()
            trial.node.wait_for(lambda: "WitnessAgrees" in str(trial.node.api.annotations), 30)
            schedule.play(trial, [Step("kubelet_stalls"), Step("plug_cpu", 1)])
            trial.node.wait_for(trial.raise_violation, 30)

    with pytest.raises(Violation, match="neither proved nor taken back"):
        raise_unheard()


def test_a_node_that_hides_undone_work_is_caught():
    def settle(trial):
        trial.patience = 1
        trial.settle()

    with pytest.raises(Violation, match="said UpToDate with work undone"):
        play([Step("systemd-down"), Step("plug_cpu", 1)], seams=Seams(api=HidesProblems), then=settle)


def test_a_fall_that_is_not_followed_is_caught():
    def keep_waking(trial):
        trial.node.wait_for(trial.daemons[0].wake, 30)

    with pytest.raises(Violation, match="memory stayed above the machine's"):
        play([Step("unplug_memory", 2)], seams=Seams(sysroot=MissesFalls), then=keep_waking)


def test_moves_that_are_followed_too_often_are_caught():
    with pytest.raises(Violation, match="followed 11 moves"):
        play([Step("plug_memory", 3), Step("settle")] * 12, period=3600)
