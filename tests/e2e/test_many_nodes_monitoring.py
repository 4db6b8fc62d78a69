"""Each alert and each panel, in a real Prometheus that scrapes the rig through a good day and a bad one."""

import json
import time
from contextlib import ExitStack, closing

import pytest

from hotplug.daemon.endpoint import Endpoint
from hotplug.model.vm import HypervisorError
from tests.e2e.control_plane import free_port, wait_for
from tests.e2e.many_nodes import many_nodes
from tests.e2e.prometheus import prometheus
from tests.integration.test_monitoring import QUERIES, RULES

HOSTNAME, MIB = "kubernetes.io/hostname", 1 << 20
BINDING = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicybindings/hotplug-hold"
FIRST, SECOND, THIRD, FOURTH = NODES = [f"node-{number:02}" for number in range(4)]
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture
def watched(tmp_path):
    with ExitStack() as stack:
        rig, address = stack.enter_context(many_nodes(tmp_path, count=4)), f"127.0.0.1:{free_port()}"
        for guest in rig.guests.values():
            guest.kill_daemon()
            guest.serves_metrics = True
        rig.start_daemons()
        rig.define_pools()
        scaler = stack.enter_context(rig.autoscaler(max_per_hour=6))
        stack.enter_context(closing(Endpoint(address, scaler.metrics.registry, scaler.healthy)))
        daemons = {name: guest.metrics_address for name, guest in rig.guests.items()}
        yield rig, stack.enter_context(prometheus(tmp_path, daemons=daemons, autoscaler=address))


def test_each_alert_fires_for_its_own_trouble_and_each_panel_has_figures(watched):
    (rig, server), began, fired = watched, time.time(), {}

    def expect(*alerts):
        def all_fire():
            fired.update(firing := server.firing())
            assert set(alerts) <= set(firing), sorted(firing)
            return True

        wait_for(alerts, all_fire, 120)

    def add_pod(name, node, **requests):
        rig.add_pod(name, selector={HOSTNAME: node}, **requests)

    sizes = {"cpus": {"max": 8}, "memory": {"max": "3Gi"}}
    rig.group("workers", NODES)
    rig.apply_pool("workers", **sizes, limits={"cpus": 40, "memory": "40Gi"})
    add_pod("hungry", FIRST, memory="256Mi")
    ready = 'min_over_time(hotplug_autoscaler_pool_condition{reason="AllNodesResizable"}[8s] offset 8s)'
    wait_for("a quiet spell", lambda: server.query(ready) and not server.firing())

    rig.guests[SECOND].node.kubelet.watch.pause()
    add_pod("big", SECOND, cpu="2500m")
    expect("HotplugPodsWaitForGrowth")
    rig.guests[SECOND].node.kubelet.watch.resume()
    wait_for("the pods", lambda: len(rig.running) == 2)

    rig.guests[FIRST].node.inject("update-fails")
    rig.guests[FIRST].node.machine.set_swap(1 << 30)
    rig.use("hungry", 1400 * MIB)
    # It must end first, so that three resizes and the three failures below make up the hourly limit.
    wait_for("the growth", lambda: len(rig.events("MachineResized")) == 2)
    rig.use("hungry", 2200 * MIB)
    add_pod("huge", THIRD, cpu="64")
    expect("HotplugNodeCannotGrow", "HotplugNoNodeCanGrow", "HotplugContainersStale", "HotplugErrors")

    rig.apply_pool("workers", **sizes, limits={"cpus": 9, "memory": "40Gi"}, spare={"cpus": 4})
    rig.apply_pool("misspelt", cpus={"max": 8})
    expect("HotplugPoolAtLimit", "HotplugPoolUnderprovisioned", "HotplugPoolNotReady")

    def refuse(*_, **__):
        raise HypervisorError("connection refused.")

    rig.rack.resize = refuse
    rig.apply_pool("workers", **sizes, limits={"cpus": 40, "memory": "40Gi"})
    wait_for("the new limit", lambda: rig.pool("workers")["LimitReached"]["status"] == "False")
    for name in (SECOND, THIRD, FOURTH):
        add_pod(f"for-{name}", name, cpu="4")
    expect("HotplugResizesFail", "HotplugHypervisorUnusable", "HotplugResizeLimitReached")
    print(*(each["message"] for each in rig.events("AutoscaleFailed")), sep="\n")

    rig.guests[SECOND].node.machine.unplug_cpus(1)
    rig.guests[THIRD].node.machine.plug_cpus(1, online=False)
    rig.group("workers", [FOURTH], paused="true")
    expect("HotUnplugDetected", "HotplugPodsDoNotFit", "HotPlugPending", "HotplugPaused")

    for query in QUERIES:
        series = server.query(query.replace("$instance", ".*"))
        print(query, *(f"\n    {each['metric']} {each['value'][1]}" for each in series))
        assert series, query
        assert not [each for each in series if each["value"][1] in ("NaN", "+Inf")], query

    # These wait for many minutes in their expressions, so they are asked about another time.
    expressions = {rule["alert"]: rule["expr"] for rule in RULES}
    times = {
        "HotplugSilent": 1000,
        "HotplugAutoscalerStalled": 400,
        "HotplugAbsent": began - 600 - time.time(),
    }
    for alert, later in times.items():
        assert not server.query(expressions[alert])
        fired[alert] = [
            json.dumps(each["metric"]) for each in server.query(expressions[alert], time=time.time() + later)
        ]

    rig.api.request("DELETE", BINDING)
    rig.guests[FOURTH].kill_daemon()
    expect("HotplugPolicyMissing", "HotplugDown")
    print(*(f"{name}: {summaries}" for name, summaries in fired.items()), sep="\n")
    assert {name for name, summaries in fired.items() if summaries} == set(expressions)
    assert {rule["health"] for group in server.get("rules")["groups"] for rule in group["rules"]} == {"ok"}
