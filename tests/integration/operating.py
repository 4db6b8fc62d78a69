"""Run the operator's commands against a simulated node, in this process."""

import json
import sys
from contextlib import contextmanager

from click.testing import CliRunner

from hotplug.cli import cli
from hotplug.sim import Description, KubeletSettings, SimNode

# Stands in for the daemon where a test is about its unit: it says that it is ready, and does nothing.
IDLER = f"""#!{sys.executable} -IS
import os, signal, socket
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", "\\0" + os.environ["NOTIFY_SOCKET"][1:])
signal.pause()
"""


@contextmanager
def sim(kubelet=None, **description):
    settings = KubeletSettings(status_period=0, **(kubelet or {}))
    with SimNode(Description(kubelet=settings, **description)) as node:
        node.kubelet.prompt = True
        yield node


def hotplug(node, *words, code=0, env=None):
    """`node` is a simulated node, or any sysroot."""
    words = [*map(str, words), "--sysroot", str(getattr(node, "sysroot", node))]
    result = CliRunner().invoke(cli, words, env=env, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(node, *words, **options):
    return json.loads(hotplug(node, *words, "-o", "json", **options).stdout)


def program(path, text=IDLER):
    path.write_text(text)
    path.chmod(0o755)
    return path


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
