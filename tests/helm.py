"""Helm, from the PATH or else from conda-forge."""

import functools
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
CHART = ROOT / "manifests/chart"


@functools.cache
def program():
    own = Path.home() / ".cache/hotplug-tests/helm"
    if not (shutil.which("helm") or (own / "bin/helm").exists()):
        channel = ("--override-channels", "--channel", "conda-forge")
        subprocess.run(
            ["micromamba", "create", "-qy", "--prefix", own, *channel, "kubernetes-helm"], check=True
        )
    return shutil.which("helm") or own / "bin/helm"
