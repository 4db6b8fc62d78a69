"""Write the policy files for the older API versions, and the chart's copies of the files in manifests/."""

import shutil
from pathlib import Path

from hotplug.cluster.policy import VERSIONS, policy_text

MANIFESTS = Path(__file__).parents[1] / "manifests"
# Copies and not links, which Flux drops when it takes a chart from Git.
CHART_FILES = {
    "policy.yaml": "policy-v1.yaml",
    "resizepool-crd.yaml": "resizepool-crd.yaml",
    "alerts.yaml": "alerts.yaml",
    "dashboard.json": "grafana-dashboard.json",
}

for version in VERSIONS:
    (MANIFESTS / f"policy-{version}.yaml").write_text(policy_text(version), encoding="utf-8")
for copy, source in CHART_FILES.items():
    shutil.copyfile(MANIFESTS / source, MANIFESTS / "chart/files" / copy)
