"""The suite can fail: each of these faults, put into a copy of the product, is caught by a schedule."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# The file, its edits, the complaint, and a seed that soon meets it. Later seeds follow if that does not.
BREAKS = {
    "ignoring the policy's answer": (
        "planning/node/publish.py",
        {"if snapshot.holdable is False and publication.unproven_hold(node):": "if False:"},
        "advertised what the kubelet would take back",
        1,
    ),
    "tightening kubepods first": (
        "planning/node/order.py",
        {"if steps.node.resources.above(resources):": "if False:"},
        "was lowered before the Node's",
        3,
    ),
    "lifting the fence with no proof": (
        "planning/node/fence.py",
        {"fence.marker and fence.marker not in node.markers": "fence.marker"},
        "neither proved nor taken back",
        0,
    ),
    "stopping with the fence up": (
        "daemon/loops.py",
        {"self._machine.end_fence(patience=self._settings.fence_timeout / 4)": "pass"},
        "the node was left closed",
        1669,
    ),
    "keeping no record of the scores written": (
        "reconcile/containers.py",
        {"self._records.scores.save(result.boot, Scores(written=kept))": ""},
        "oom_score_adj",
        7,
    ),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_product_is_caught(name, tmp_path):
    file, edits, complaint, seed = BREAKS[name]
    for folder in ("hotplug", "tests/faults"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    path = tmp_path / "hotplug" / file
    source = path.read_text()
    for old, new in edits.items():
        assert source.count(old) == 1, f"{file} has changed: break it another way"
        source = source.replace(old, new)
    path.write_text(source)

    options = f"--seed {seed} --count 200 --jobs 1 --patience 10 --stop".split()
    soak = subprocess.run(
        [sys.executable, "-m", "tests.faults", *options], cwd=tmp_path, capture_output=True, text=True
    )

    assert soak.returncode == 1, soak.stdout + soak.stderr
    verdict = next(line for line in soak.stdout.splitlines() if "Violation: " in line)
    assert complaint in verdict, soak.stdout
    assert "Replay: python -m tests.faults --seed" in soak.stdout
