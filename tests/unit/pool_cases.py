"""Specs of ResizePools, for the real API server's schema and for hotplug's own reader alike."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEFINITION = ROOT / "manifests/resizepool-crd.yaml"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/resizepools.hotplug.internal"
CPUS, MEMORY = {"cpus": {"min": 2, "max": 8}}, {"memory": {"min": "4Gi", "max": "16Gi"}}


def pool(name="workers", *, selector=None, **spec):
    selector = {"matchLabels": {"pool": name}} if selector is None else selector
    return {
        "apiVersion": "hotplug.internal/v1alpha1",
        "kind": "ResizePool",
        "metadata": {"name": name},
        "spec": {"nodeSelector": selector, **spec},
    }


def manuals_pools():
    blocks = re.findall(r"```yaml\n(apiVersion.*?)```", (ROOT / "docs/how-to/pools.md").read_text(), re.S)
    return [yaml.safe_load(each) for each in blocks]


def scheduled(**fields):
    schedule = {"cron": "0 7 * * 1-5", "duration": "11h", "cpus": {"min": 4}} | fields
    return CPUS | MEMORY | {"schedules": [{key: value for key, value in schedule.items() if value}]}


SOUND = [
    {"cpus": {"max": 1}},
    {"memory": {"max": 8589934592}, "selector": {}},
    {"memory": {"min": "1.5Gi", "max": "8G"}, "targetMemoryUtilization": 90, "shrinkAfter": "never"},
    CPUS | {"spare": {"cpus": "500m"}, "limits": {"cpus": 2}, "targetMemoryUtilization": 0},
    CPUS | MEMORY | {"spare": {"cpus": 0, "memory": 0}, "shrinkAfter": "1h30m"},
    CPUS | {"selector": {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]}},
    scheduled(cron="*/15 0-6,22-23 1,15 jan-MAR Sun", timeZone="America/Argentina/Buenos_Aires"),
    scheduled(cron=" 00  07 * * 7 ", timeZone="UTC", duration="1.5h"),
    scheduled(cpus=None, spare={"memory": "1Gi", "cpus": "1.5"}, timeZone="Etc/GMT+5"),
    scheduled(cpus=None, memory={"min": "16Gi"}),
]

# Each with words of its cure.
SENSELESS = [
    ({}, "Give cpus.max, memory.max or both"),
    ({"cpus": {"min": 2}}, "Add max"),
    ({"memory": {"min": "2Gi"}}, "Add max"),
    ({"cpus": {"min": 9, "max": 8}}, "Lower the one"),
    ({"memory": {"min": "17Gi", "max": "16Gi"}}, "Lower the one"),
    ({"cpus": {"max": 0}}, "1"),
    ({"memory": {"max": 64}}, "512Mi"),
    ({"memory": {"max": "64GB"}}, "64Gi"),
    ({"memory": {"max": "512m"}}, "512Mi"),
    (CPUS | {"spare": {"memory": "1Gi"}}, "without memory.max"),
    (MEMORY | {"limits": {"cpus": 10}}, "without cpus.max"),
    (CPUS | {"targetMemoryUtilization": 75}, "without memory.max"),
    (CPUS | {"limits": {"cpus": 1}}, "less than one node's cpus.min"),
    (MEMORY | {"limits": {"memory": "2Gi"}}, "less than one node's memory.min"),
    (CPUS | {"spare": {"cpus": 8}}, "less than cpus.max"),
    (CPUS | {"spare": {"cpus": "-1"}}, "500m"),
    (MEMORY | {"spare": {"memory": "16Gi"}}, "less than memory.max"),
    (MEMORY | {"spare": {"memory": 2}}, "512Mi"),
    (MEMORY | {"targetMemoryUtilization": 100}, "or 0"),
    (CPUS | {"shrinkAfter": "1d"}, "like"),
    (CPUS | {"shrinkAfter": "0s"}, "a year"),
    (CPUS | {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "values with In"),
    (scheduled(cron="0 7 * *"), "five fields"),
    (scheduled(cron="0 0 7 * * 1"), "five fields"),
    (scheduled(cron="0 24 * * *"), "hour"),
    (scheduled(cron="@daily"), "five fields"),
    (scheduled(duration="2d"), "like"),
    (scheduled(timeZone="Europe/Berlim"), "Europe/Berlin"),
    (scheduled(timeZone="+01:00"), "Europe/Berlin"),
    (scheduled(cpus=None), "raises nothing"),
    (scheduled(cpus={"min": 9}), "between the pool's"),
    (scheduled(cpus={"min": 1}), "between the pool's"),
    (scheduled(memory={"min": "32Gi"}), "between the pool's"),
    (scheduled(spare={"cpus": 9}), "less than cpus.max"),
    (scheduled(spare={"memory": "1Ti"}), "less than memory.max"),
    (MEMORY | {"schedules": scheduled()["schedules"]}, "cpus.max"),
]
