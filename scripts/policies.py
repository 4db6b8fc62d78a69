"""Write the policy files for the older API versions from manifests/policy-v1.yaml."""

from pathlib import Path

from hotplug.cluster.policy import VERSIONS, policy_text

for version in VERSIONS:
    path = Path(__file__).parents[1] / "manifests" / f"policy-{version}.yaml"
    path.write_text(policy_text(version), encoding="utf-8")
