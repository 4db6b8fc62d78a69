import os
import shutil
import subprocess
import sys

import pytest

from hotplug import __version__
from hotplug.cli.sysroot import open_sysroot
from hotplug.host.sysroot import Sysroot
from hotplug.host.unitfiles import is_enabled, read_service
from hotplug.model.errors import InputError
from hotplug.model.settings import Settings
from hotplug.ops.install.node import require_reachable
from hotplug.ops.install.units import Choices
from tests.integration.operating import as_json, hotplug, program, put, sim

UNIT = "etc/systemd/system/hotplug.service"
HOOK = "etc/systemd/system/kubelet.service.d/50-hotplug-repair.conf"
STATIC = {"cpu_manager_policy": "static"}


@pytest.fixture
def idler(tmp_path):
    return ("--executable", program(tmp_path / "idler"))


def tree(root):
    return {path for folder in ("etc", "usr") for path in (root / folder).rglob("*")}


def service(node, unit="hotplug.service"):
    return read_service(open_sysroot(node.sysroot), unit)


def test_one_command_gives_a_node_that_follows_a_hot_add():
    with sim() as node:
        put(node.sysroot, {"etc/hotplug/config.yaml": "online_cpus: true\n"})
        assert hotplug(node, "install").stdout.splitlines()[-1] == "A hot-add will reach the scheduler."
        assert is_enabled(open_sysroot(node.sysroot), "hotplug.service")
        node.machine.plug_cpus(1)
        node.wait_converged(30)
        assert node.api.node["status"]["capacity"]["cpu"] == "3"


def test_a_second_install_changes_nothing(idler):
    with sim() as node:
        assert as_json(node, "install", *idler)["changed"]
        pid = node.services.pid()
        assert hotplug(node, "install", *idler).stdout.startswith("Nothing was changed.")
        assert not as_json(node, "install", *idler)["changed"]
        assert not as_json(node, "install", "--dry-run", *idler)["changed"]
        assert node.services.pid() == pid


@pytest.mark.parametrize("change", ["version", "settings", "flag"])
def test_the_daemon_is_restarted_when_what_it_started_from_has_changed(idler, change):
    with sim() as node:
        hotplug(node, "install", *idler)
        pid, unit = node.services.pid(), node.sysroot / UNIT
        if change == "version":
            unit.write_text(unit.read_text().replace(f"version {__version__}", "version 0.0.1"))
        if change == "settings":
            put(node.sysroot, {"etc/hotplug/config.yaml": "online_cpus: true\n"})
        flags = ["--node-name", "sim"] * (change == "flag")
        assert "restarted hotplug.service" in as_json(node, "install", *idler, *flags)["actions"]
        assert node.services.pid() not in (pid, None)


def test_the_verdict_names_what_is_missing_and_the_cure(idler):
    with sim(policy="absent") as node:
        last = hotplug(node, "install", *idler).stdout.splitlines()[-1]
    assert last.startswith("A hot-add will not reach the scheduler: no hold policy")
    assert "hotplug install --cluster" in last


def test_it_installs_before_the_node_has_joined(idler):
    with sim() as node:
        node.kubelet.stop()
        node.tree.remove("var/lib/kubelet/config.yaml")
        done = as_json(node, "install", *idler)
        assert node.services.pid()
        assert not done["verdict"]["reaches_scheduler"]
        assert "Join this node" in done["verdict"]["cure"]
        assert "--repair-hook" in done["notes"][0]
        hotplug(node, "install", "--repair-hook", *idler)
        assert (node.sysroot / HOOK).exists()


def test_it_prepares_a_machine_image_in_which_nothing_runs(tmp_path):
    done = as_json(tmp_path, "install", "--executable", "/opt/hotplug/hotplug")
    assert read_service(Sysroot(tmp_path), "hotplug.service").command == ("/opt/hotplug/hotplug", "run")
    assert is_enabled(Sysroot(tmp_path), "hotplug.service")
    assert "nothing was started" in done["notes"][0]


def test_a_dry_run_prints_the_very_files_and_writes_none(idler):
    with sim(STATIC) as node:
        before = tree(node.sysroot)
        text = hotplug(node, "install", "--dry-run", *idler).stdout
        listed = as_json(node, "install", "--dry-run", *idler)["files"]
        assert (tree(node.sysroot), node.systemd.calls) == (before, [])
        hotplug(node, "install", *idler)
        written = {path for path in tree(node.sysroot) - before if not path.is_dir()}
        assert written == {node.sysroot / each["path"][1:] for each in listed}
        for each in listed:
            path = node.sysroot / each["path"][1:]
            assert each.get("link") == os.readlink(path) if "link" in each else path.read_text() in text


def test_flags_and_variables_reach_the_daemon_as_typed_and_outlive_an_upgrade(idler, tmp_path, monkeypatch):
    name = 'my 100% "own" settings.yaml'
    (tmp_path / name).write_text("online_memory: true\n")
    monkeypatch.chdir(tmp_path)
    with sim() as node:
        env = {"HOTPLUG_CAP_FILE": "/etc/$my cap"}
        hotplug(node, "install", *idler, "--config", name, "--node-name", "sim", env=env)
        assert not as_json(node, "install", *idler)["changed"]
        assert service(node).command[1:] == ("run", f"--config={tmp_path / name}", "--node-name=sim")
        assert service(node).environment["HOTPLUG_CAP_FILE"] == "/etc/$my cap"
        hotplug(node, "install", *idler, "--reset")
        assert service(node).command[1:] == ("run",)
        assert "HOTPLUG_CAP_FILE" not in service(node).environment


@pytest.mark.parametrize("kubelet", [STATIC, {"memory_manager_policy": "Static"}])
def test_a_static_manager_gets_the_repair_hook_unless_it_was_ever_declined(idler, kubelet):
    with sim(kubelet) as node:
        pid = node.kubelet.process.pid
        hotplug(node, "install", *idler)
        assert service(node, "kubelet.service").before[0].startswith(f"-{idler[1]} repair-state ")
        hotplug(node, "install", *idler, "--no-repair-hook")
        hotplug(node, "install", *idler)
        assert service(node, "kubelet.service").before == ()
        assert node.kubelet.process.pid == pid


def test_an_ordinary_kubelets_unit_is_left_alone(idler):
    with sim() as node:
        hotplug(node, "install", *idler)
        assert not (node.sysroot / HOOK).parent.exists()


def test_the_device_plugin_needs_its_rules_and_can_be_taken_off_again(idler):
    unit = "hotplug-devices.service"
    with sim() as node:
        before = tree(node.sysroot)
        assert "devices.yaml" in hotplug(node, "install", "--devices", *idler, code=2).stderr
        assert tree(node.sysroot) == before
        (node.sysroot / "etc/hotplug").mkdir(exist_ok=True)
        example = os.path.join(os.path.dirname(__file__), "../../manifests/devices.example.yaml")
        shutil.copy(example, node.sysroot / "etc/hotplug/devices.yaml")
        hotplug(node, "install", "--devices", *idler)
        assert not as_json(node, "install", *idler)["changed"]
        assert service(node, unit).command[1:] == ("devices", "run")
        assert node.services.pid(unit)
        hotplug(node, "install", "--no-devices", *idler)
        assert (service(node, unit), node.services.pid(unit)) == (None, None)
        assert node.services.pid()


def test_the_device_plugin_starts_before_this_distributions_kubelet(tmp_path):
    put(tmp_path, {"etc/systemd/system/k3s-agent.service": "[Service]\nExecStart=/usr/local/bin/k3s agent\n"})
    assert "\nBefore=k3s-agent.service\n" in hotplug(tmp_path, "install", "--devices", "--dry-run").stdout


def test_a_daemon_that_does_not_start_is_an_error(tmp_path):
    with sim() as node:
        broken = program(tmp_path / "broken", "#!/bin/sh\nexit 2\n")
        assert "journalctl -u hotplug" in hotplug(node, "install", "--executable", broken, code=1).stderr


def test_bad_settings_or_a_masked_unit_change_nothing(idler):
    with sim() as node:
        node.tree.link(UNIT, "/dev/null")
        before = tree(node.sysroot)
        assert "systemctl unmask" in hotplug(node, "install", *idler, code=1).stderr
        error = hotplug(node, "install", *idler, env={"HOTPLUG_ONLINE_CPUS": "perhaps"}, code=2).stderr
        assert "HOTPLUG_ONLINE_CPUS" in error
        assert tree(node.sysroot) == before


def test_a_file_that_the_units_private_tmp_would_hide_is_refused():
    with pytest.raises(InputError, match=r"/tmp/admin\.conf: the daemon has a /tmp of its own"):
        require_reachable(Sysroot(), Settings(kubeconfig="/tmp/admin.conf"), Choices(), ("/bin/sh",))


def test_completion_that_cannot_be_written_does_not_stop_the_install(idler):
    with sim() as node:
        put(node.sysroot, {"usr/local/share": "not a folder"})
        assert "No shell completion" in as_json(node, "install", *idler)["notes"][0]
        assert node.services.pid()


def test_the_installed_script_completes_commands_in_bash(tmp_path):
    hotplug(tmp_path, "install")
    command = program(tmp_path / "hotplug", f'#!/bin/sh\nexec {sys.executable} -m hotplug "$@"\n')
    script = (
        f". {tmp_path}/usr/local/share/bash-completion/completions/hotplug; COMP_WORDS=(hotplug unin); "
        f'COMP_CWORD=1; _hotplug_completion {command}; echo "${{COMPREPLY[@]}}"'
    )
    assert subprocess.check_output(["bash", "-c", script], text=True) == "uninstall\n"
    assert (
        (tmp_path / "usr/local/share/zsh/site-functions/_hotplug").read_text().startswith("#compdef hotplug")
    )
    fish = (tmp_path / "usr/local/share/fish/vendor_completions.d/hotplug.fish").read_text()
    assert "--command hotplug" in fish
