"""The alert rules, the dashboard and the manual, against what a running daemon exports."""

import json
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from hotplug.cli.run import build_daemon
from hotplug.cli.sysroot import open_sysroot
from hotplug.cli.wiring import Wiring
from hotplug.model.node import Reason
from hotplug.model.settings import Settings
from hotplug.resize.autoscale.metrics import Metrics
from tests.integration.operating import sim
from tests.unit import cluster_objects
from tests.unit.cluster_objects import World
from tests.unit.pool_cases import pool

ROOT = Path(__file__).parents[2]
CASES = Path(__file__).with_name("alerts.test.yaml")
MANUAL = (ROOT / "docs/reference/monitoring.md").read_text()
GROUPS = yaml.safe_load((ROOT / "manifests/alerts.yaml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
PANELS = json.loads((ROOT / "manifests/grafana-dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def promtool(*words):
    done = subprocess.run(["promtool", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def autoscalers_registry():
    paused = cluster_objects.node("a", annotations={"paused": "true"})
    full = cluster_objects.node("b", use={"used": 3600 << 20})
    world = World([paused, full], pools=[pool(selector={}, memory={"max": "4Gi"})])
    world.plan()
    metrics = Metrics(world.policy)
    metrics.show_pass(world.snapshot(), world.last, {"rack": True})
    metrics.show_pools(world.reports)
    return metrics.registry


@pytest.fixture(scope="module")
def exported():
    """The metric families of a daemon and of an autoscaler, each after a pass."""
    with sim() as node:
        daemon = build_daemon(Wiring(open_sysroot(node.sysroot), Settings(metrics_address="")))
        thread, registry = threading.Thread(target=daemon.run), daemon.metrics.registry
        thread.start()
        try:
            last_pass = ("hotplug_last_pass_timestamp_seconds", {"loop": "machine"})
            node.wait_for(lambda: registry.get_sample_value(*last_pass), 30)
            texts = (generate_latest(each).decode() for each in (registry, autoscalers_registry()))
            return [family for text in texts for family in text_string_to_metric_families(text)]
        finally:
            daemon.stop()
            thread.join()


@needs_promtool
def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", CASES)
    cases = [each for test in yaml.safe_load(CASES.read_text())["tests"] for each in test["alert_rule_test"]]
    assert {each["alertname"] for each in cases if "exp_alerts" in each} == {rule["alert"] for rule in RULES}


@needs_promtool
def test_the_dashboards_queries_are_promql(tmp_path):
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_every_series_that_an_alert_or_a_panel_selects_is_exported(exported):
    samples = [sample for family in exported for sample in family.samples]
    text = " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    selectors = re.findall(r"\b((?:hotplug|process)_\w+)(?:\{(.*?)\})?", text)
    assert len(selectors) >= len(QUERIES)
    for name, matchers in selectors:
        labels = dict(re.findall(r'(\w+)="(.*?)"', matchers))
        labels.pop("job", None)  # Prometheus adds it
        assert any(s.name == name and labels.items() <= s.labels.items() for s in samples), (name, labels)
    assert set(re.findall(r'reason!?="(\w+)"', text)) <= {*Reason, "SizeUnknown"}


def test_the_manual_lists_every_metric_and_alert(exported):
    names = {f.name for f in exported if f.name.startswith("hotplug") and not f.name.endswith("_created")}
    listed = {name.removesuffix("_total") for name in re.findall(r"^\| `(hotplug_\w+)`", MANUAL, re.M)}
    assert listed == names
    assert [rule["alert"] for rule in RULES if f"| `{rule['alert']}`" not in MANUAL] == []
