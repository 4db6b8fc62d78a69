"""An operator's first day, from the bundle, with the manual's commands as they are written."""

import base64
import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from tests.e2e import pods
from tests.e2e.lab import closed_by, project_source
from tests.e2e.machine import ROOT, RUN

MANUAL = "".join((ROOT / "docs/how-to" / page).read_text() for page in ("install.md", "upgrading.md"))
BLOCKS = dict(re.findall(r"<!-- run: (\S+) -->\n```sh\n(.*?)```", MANUAL, re.S))
DOWNLOADS = "/root/downloads"
ADMIN = f"KUBECONFIG={DOWNLOADS}/admin.conf"


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    output, source = tmp_path_factory.mktemp("dist"), project_source(tmp_path_factory.mktemp("source"))
    script = [sys.executable, ROOT / "scripts/bundle.py", "--project", source, "--output", output]
    subprocess.run(script, check=True)
    return output


@pytest.fixture
def operator(bundle, lab):
    """Runs a block of the manual in the guest, where the bundle and an admin's kubeconfig lie ready."""
    for file in bundle.iterdir():
        lab.write(f"{DOWNLOADS}/{file.name}", file.read_bytes())
    kubeconfig = yaml.safe_load(lab.sh("cat /etc/kubernetes/kubelet.conf"))
    kubeconfig["users"][0]["user"] = {
        f"client-{name}-data": base64.b64encode((RUN / f"admin.{suffix}").read_bytes()).decode()
        for name, suffix in (("certificate", "crt"), ("key", "key"))
    }
    lab.write(f"{DOWNLOADS}/admin.conf", yaml.safe_dump(kubeconfig))

    def follow(block, variables="", check=True):
        done = lab.run(
            f"cd {DOWNLOADS} && {variables} bash -e -o pipefail -c {shlex.quote(BLOCKS[block])}", check=check
        )
        print(f"--- {block}\n{done.stdout}{done.stderr}")
        return done

    yield follow
    lab.sh(f"rm -rf {DOWNLOADS}")


def traces(lab):
    conditions = [
        each["type"] for each in lab.node()["status"]["conditions"] if each["type"].startswith("Hot")
    ]
    files = lab.sh("find /etc/systemd /usr/local/share /run/hotplug -name '*hotplug*'", check=False).split()
    return [*lab.annotations(), *closed_by(lab.node()), *conditions, *files]


def daemon_pid(lab):
    return int(lab.sh("systemctl show -P MainPID hotplug"))


@pytest.mark.lab(fresh=True, policy=False, install=False)
def test_from_the_bundle_to_a_grown_node_and_back(operator, lab):
    kubelet = lab.kubelet_pid()
    operator("unpack")
    assert "The hold policy is in force" in operator("policy", ADMIN).stdout
    assert lab.policy_holds() == {"size", "swap", "crossing"}
    assert operator("install").stdout.splitlines().count("A hot-add will reach the scheduler.") == 2
    assert lab.sh(f"readlink /proc/{daemon_pid(lab)}/exe") == "/opt/hotplug/python/bin/python3"
    lab.wait_condition("HotPlugPending", "False")

    with lab.record_node() as recorded:
        lab.plug_cpu()
        watched = operator("watch").stdout
        assert 'hotplug_cpus{size="stale"} 2.0' in watched
        assert 'hotplug_cpus{size="target"} 3.0' in watched
        lab.create(pods.pod("wide", {"cpu": "2200m"}))

        first = daemon_pid(lab)
        assert not json.loads(lab.hotplug("install -o json").stdout)["changed"]
        assert daemon_pid(lab) == first
        assert "restarted hotplug.service" in operator("upgrade").stdout
        assert daemon_pid(lab) not in (first, 0)
        assert operator("policy", ADMIN).stdout.startswith("Nothing was changed.")

        assert "1 node would fall back" in operator("remove-policy", ADMIN, check=False).stderr
        assert "default/wide" in operator("uninstall", check=False).stderr
        lab.delete("wide")
        assert recorded.capacity("cpu") == ["2", "3"]

        operator("uninstall")
        assert (lab.capacity("cpu"), lab.allocatable("cpu")) == ("2", "1800m")
        assert (traces(lab), daemon_pid(lab)) == ([], 0)
        operator("remove-policy", ADMIN)
        lab.wait_equal("the policy to go", lab.policy_holds, set())
        operator("remove-program")
        assert recorded.capacity("cpu") == ["2", "3", "2"]
        # No version of the Node had our figures without the hold that keeps them.
        for node in recorded.versions:
            held = "hotplug.internal/target" in node["metadata"].get("annotations", {})
            assert held == (node["status"]["capacity"]["cpu"] == "3")
    assert lab.kubelet_pid() == kubelet


@pytest.mark.lab(install=False, kubelet={"cpuManagerPolicy": "static"})
def test_an_orphaned_hold_is_released_and_a_static_node_leaves_at_its_new_size(operator, lab):
    operator("unpack")
    assert "will not reach the scheduler: under the static CPU manager" in lab.hotplug("install").stdout
    lab.add_memory(256)
    lab.wait_size(2)
    lab.wait_open()
    lab.stop_daemon()
    lab.nodelab(*BLOCKS["release"].replace("NAME", "lab").split())
    lab.wait_size(2, lab.boot_memory, timeout=40)

    lab.add_cpu()
    assert "restarted the kubelet" in lab.hotplug("uninstall --restart-kubelet").stdout
    lab.wait_size(3)
    assert traces(lab) == []
    # The kubelet's own unit ran the bundle's launcher.
    assert re.search(r"hotplug\[\d+\]: Nothing to repair", lab.journal("kubelet", 5000))


@pytest.mark.lab(install=False)
@pytest.mark.core
def test_the_steps_work_where_usr_is_read_only(operator, lab):
    flatcar = """unshare -m sh -c 'mount -o bind,ro /usr /usr && exec "$@"' - env PATH="$PATH:/opt/bin" """
    operator("unpack", flatcar)
    assert "A hot-add will reach the scheduler." in operator("install", flatcar).stdout
    lab.wait_condition("HotPlugPending", "False")
    assert not json.loads(lab.sh(f"{flatcar} hotplug install --dry-run -o json"))["changed"]
    operator("uninstall", flatcar)
    operator("remove-program", flatcar)
    assert (traces(lab), lab.sh("ls -A /opt/bin")) == ([], "")
