from contextlib import ExitStack

import pytest
import structlog
from structlog.testing import capture_logs

from hotplug.cli.logs import LogOnce
from tests.integration.rig import Rig


@pytest.fixture(autouse=True)
def outside_any_cluster(monkeypatch):
    """Where the tests run in a pod, a command with no kubeconfig would turn to that cluster."""
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture(autouse=True)
def own_logging():
    """A command that runs in this process sets up logging for all of it."""
    yield
    structlog.reset_defaults()


@pytest.fixture
def logged():
    """The log lines of an in-process daemon, which would otherwise land in a command's output."""
    with capture_logs(processors=[LogOnce()]) as lines:
        yield lines


@pytest.fixture
def build(logged):
    """Makes a Rig from the fields of a simulated node's description, and `settings`."""
    with ExitStack() as stack:
        yield lambda **description: Rig(stack, **description)


@pytest.fixture
def rig(build):
    return build()
