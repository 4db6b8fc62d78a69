"""The `lab` fixture, for any conftest.py that wants the real node."""

import fcntl
import os

import pytest

from tests.e2e.lab import Lab
from tests.e2e.machine import RUN, Machine, Variant
from tests.e2e.tools import need_libvirt

# Waiting for the lock and building the guest are not counted.
TIMEOUT = pytest.mark.timeout(1200, func_only=True)


def register_markers(config):
    config.addinivalue_line("markers", "smoke: the short real-node test that CI runs")
    config.addinivalue_line("markers", "core: one real-node test of each feature")
    config.addinivalue_line(
        "markers",
        "lab(policy=True, install=True, kubelet=None, fresh=False, late_watch=False, **variant): "
        "how to prepare the real node",
    )


@pytest.fixture(scope="session")
def lab_lock():
    """One lab, one user. A lab that was already up stays up, as does any with NODELAB_KEEP=1."""
    with open(f"{RUN.parent}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        keep = os.environ.get("NODELAB_KEEP") == "1" or (RUN / "variant").exists()
        yield
        if not keep:
            Machine(Variant()).nodelab("down")


def prepare(*, policy=True, install=True, kubelet=None, fresh=False, late_watch=False, **variant):
    lab = Lab(Variant(**variant))
    if lab.variant.hypervisor.startswith("libvirt"):
        need_libvirt()
    lab.start(kubelet=kubelet, fresh=fresh, late_watch=late_watch)
    if policy:
        lab.apply_policy()
        lab.grant_fence_rights()
    else:
        lab.remove_policy()
        lab.revoke_fence_rights()
    if install:
        lab.install()
    return lab


@pytest.fixture
def lab(request, lab_lock):
    """A node as it boots, with the policy in force and hotplug installed but not started."""
    marker = request.node.get_closest_marker("lab")
    return prepare(**(marker.kwargs if marker else {}))
