"""A real Prometheus on a loopback port, with the project's alerts."""

import contextlib
import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

from tests.e2e.control_plane import free_port, wait_for

MANIFESTS = Path(__file__).parents[2] / "manifests"


def program():
    """From Debian's package, which is only unpacked: installing it would start a server."""
    own = Path.home() / ".cache/hotplug-tests/prometheus"
    if not (shutil.which("prometheus") or (own / "usr/bin/prometheus").exists()):
        own.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", "prometheus"], cwd=own, check=True)
        subprocess.run(["dpkg-deb", "-x", next(own.glob("*.deb")), own], check=True)
    return shutil.which("prometheus") or own / "usr/bin/prometheus"


class Prometheus:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}/api/v1"

    def get(self, path, **query):
        try:
            with urllib.request.urlopen(f"{self._url}/{path}?{urllib.parse.urlencode(query)}") as answer:
                return json.load(answer)["data"]
        except OSError as error:
            raise AssertionError(f"{query}: {error}") from None

    def query(self, expression, **when):
        return self.get("query", query=expression, **when)["result"]

    def firing(self):
        """The summaries of each alert."""
        found = {}
        for each in self.get("alerts")["alerts"]:
            if each["state"] == "firing":
                found.setdefault(each["labels"]["alertname"], []).append(each["annotations"]["summary"])
        return found


@contextlib.contextmanager
def prometheus(folder, *, daemons, autoscaler):
    """`daemons` are addresses by node. The alerts keep their expressions, and wait for 3 s at most."""
    rules = yaml.safe_load((MANIFESTS / "alerts.yaml").read_text())
    for rule in (rule for group in rules["groups"] for rule in group["rules"] if "for" in rule):
        rule["for"] = "3s"
    nodes = [{"targets": [address], "labels": {"instance": name}} for name, address in daemons.items()]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [
            {"job_name": "hotplug", "static_configs": nodes},
            {"job_name": "hotplug-autoscaler", "static_configs": [{"targets": [autoscaler]}]},
        ],
    }
    (folder / "alerts.yaml").write_text(yaml.safe_dump(rules))
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    flags = (
        f"--config.file=prometheus.yml --storage.tsdb.path=series --web.listen-address=127.0.0.1:{port} "
        "--query.lookback-delta=1h"
    )
    with (
        (folder / "prometheus.log").open("w") as log,
        subprocess.Popen([program(), *flags.split()], cwd=folder, stderr=log) as process,
    ):
        try:
            server = Prometheus(port)
            wait_for("every target", lambda: len(server.query("up == 1")) == len(daemons) + 1)
            yield server
        finally:
            process.kill()
