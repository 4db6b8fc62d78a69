"""ResizePools under a real control plane, with simulated machines of 2 CPUs and 2 GiB."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hotplug.cluster.pools import POOLS
from tests.e2e.control_plane import wait_for
from tests.e2e.many_nodes import GIB, many_nodes
from tests.integration.test_autoscale import metric

HOSTNAME = "kubernetes.io/hostname"
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with many_nodes(tmp_path_factory.mktemp("pools"), count=6, per_host=6) as rig, rig.autoscaler() as scaler:
        wait_for("a pass with no definition", lambda: metric(scaler, "last_pass_timestamp_seconds"))
        rig.define_pools()
        yield rig, scaler


@pytest.fixture
def rig(built):
    yield built[0]
    built[0].assert_unharmed()
    built[0].api.request("DELETE", POOLS)
    built[0].delete_pods()


@pytest.fixture
def wait_passes(built):
    def wait(seconds):
        since = time.time()
        wait_for("later passes", lambda: metric(built[1], "last_pass_timestamp_seconds") > since + seconds)

    return wait


def wait_reason(rig, name, kind, reason):
    wait_for(f"{kind} to be {reason}", lambda: rig.pool(name)[kind]["reason"] == reason)


def cpus(rig, *names):
    return [rig.guests[name].size[0] for name in names]


def test_a_node_that_joins_is_picked_up(rig):
    rig.apply_pool("new", cpus={"min": 3, "max": 8}, memory={"min": "3Gi", "max": "8Gi"})
    wait_reason(rig, "new", "Ready", "NoNodes")
    rig.join("newcomer", group="new")
    wait_for("its minimum", lambda: rig.guests["newcomer"].size == (3, 3 * GIB))
    wait_reason(rig, "new", "Provisioned", "Provisioned")
    status = rig.pool("new")
    assert (status["nodes"], status["resizableNodes"], status["total"]) == (
        1,
        1,
        {"cpus": 3, "memory": "3Gi"},
    )


def test_the_total_limit_holds_under_a_burst(rig, wait_passes):
    nodes, totals, resize = ["node-00", "node-01", "node-02"], [], rig.rack.resize

    def watched(*arguments, **options):
        resize(*arguments, **options)
        totals.append(sum(cpus(rig, *nodes)))

    rig.rack.resize = watched
    rig.group("burst", nodes)
    rig.apply_pool("burst", cpus={"max": 12}, limits={"cpus": 15})
    wait_reason(rig, "burst", "Ready", "AllNodesResizable")
    for number in range(40):
        rig.add_pod(f"burst-{number}", selector={"group": "burst"}, cpu="900m")
    wait_for("the room to be used", lambda: len(rig.running) >= 14 and sum(cpus(rig, *nodes)) == 15)
    wait_reason(rig, "burst", "LimitReached", "CPULimit")
    wait_passes(8)
    assert max(totals) == rig.pool("burst")["total"]["cpus"] == 15
    assert any("limits.cpus of the pool burst" in each["message"] for each in rig.events("NoNodeCanGrow"))


def test_a_schedule_starts_and_ends(rig):
    zone = "Asia/Kathmandu"
    start = (datetime.now(ZoneInfo(zone)) + timedelta(seconds=70)).replace(second=0, microsecond=0)
    schedule = {"cron": f"{start.minute} {start.hour} * * *", "duration": "20s", "timeZone": zone}
    rig.group("timed", ["node-03"])
    rig.apply_pool(
        "timed", cpus={"min": 2, "max": 8}, shrinkAfter="2s", schedules=[schedule | {"cpus": {"min": 5}}]
    )
    wait_reason(rig, "timed", "ScheduleActive", "BetweenSchedules")
    wait_for("the growth", lambda: cpus(rig, "node-03") == [5])
    began = time.time() - start.timestamp()
    wait_for("the shrink", lambda: cpus(rig, "node-03") == [2])
    ended = time.time() - start.timestamp() - 20
    print(f"it grew {began:.1f} s after the start, and shrank {ended:.1f} s after the end")
    assert (began > 0, ended > 0) == (True, True)


def test_a_changed_or_deleted_pool_takes_effect_and_harms_no_pod(rig, wait_passes):
    busy, idle = nodes = ["node-04", "node-05"]
    rig.group("changing", nodes)
    rig.apply_pool("changing", cpus={"min": 6, "max": 8})
    wait_reason(rig, "changing", "Provisioned", "Provisioned")
    rig.add_pod("stays", selector={HOSTNAME: busy}, cpu="4500m")
    wait_for("the pod", lambda: rig.running)

    rig.apply_pool("changing", cpus={"min": 2, "max": 3}, shrinkAfter="2s")
    wait_for("the shrinks", lambda: cpus(rig, *nodes) == [5, 2])

    rig.apply_pool("rival", selector={"matchLabels": {HOSTNAME: idle}}, cpus={"min": 8, "max": 8})
    for name in ("changing", "rival"):
        wait_reason(rig, name, "Ready", "PoolsOverlap")

    for name in ("rival", "changing"):
        rig.api.request("DELETE", f"{POOLS}/{name}")
    wait_for(
        "the nodes to be let go",
        lambda: not any("assignment" in rig.annotation(n, "autoscaler") for n in nodes),
    )
    rig.add_pod("waits", selector={HOSTNAME: idle}, cpu="2")
    wait_passes(4)
    assert (cpus(rig, *nodes), rig.running) == ([5, 2], {"stays": busy})
