import shutil

import pytest

from tests.integration.rig import hotplug

ONE_SHOTS = ["plan", "run --once", "status", "accept", "online", "wait --cpus 1", "shrink prepare --cpus 1"]


def assert_one_line(result, *words):
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    for word in words:
        assert str(word) in line


@pytest.mark.parametrize("command", [*ONE_SHOTS, "capacity", "run"])
def test_missing_sysroot(command, tmp_path):
    assert_one_line(
        hotplug(*command.split(), "--sysroot", tmp_path / "no", code=2), tmp_path / "no", "--sysroot"
    )


@pytest.mark.parametrize("command", ONE_SHOTS)
def test_no_kubelet_points_to_the_demo(command, tmp_path):
    assert_one_line(hotplug(*command.split(), "--sysroot", tmp_path, code=1), "hotplug demo")


@pytest.mark.parametrize("command", ["plan", "run --once"])
@pytest.mark.parametrize(("flag", "code"), [("--config", 2), ("--kubelet-config", 2), ("--kubeconfig", 2)])
@pytest.mark.parametrize("kind", ["missing", "directory", "binary"])
def test_unusable_file_is_named_and_nothing_changes(rig, tmp_path, command, flag, code, kind):
    path = tmp_path / "file"
    if kind != "missing":
        path.mkdir() if kind == "directory" else path.write_bytes(bytes(range(256)))
    rig.machine.plug_cpus(1)
    before = rig.node.observed()
    assert_one_line(rig.run(f"{command} {flag} {path}", code=code), path)
    assert rig.node.observed() == before


@pytest.mark.parametrize("command", ["plan", "run --once"])
def test_missing_socket(rig, tmp_path, command):
    assert_one_line(
        rig.run(f"{command} --cri-endpoint {tmp_path}/no.sock", code=1), "no.sock", "--cri-endpoint"
    )


@pytest.mark.parametrize("command", ONE_SHOTS)
def test_api_server_away(rig, command):
    rig.api.stop()
    assert_one_line(rig.run(command, code=1), "cannot reach the API server")


@pytest.mark.parametrize("command", ["plan", "run --once"])
def test_cgroup_v1_is_named_and_nothing_is_written(rig, command):
    rig.machine.plug_cpus(1)
    rig.node.tree.remove("sys/fs/cgroup/cgroup.controllers")
    assert_one_line(rig.run(command, code=1), "cgroup v1", "unsupported")
    assert not rig.api.stored_writes["hotplug"]
    assert rig.kubepods("cpuset.cpus") == "0-1"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("proc/meminfo", ""),
        ("proc/meminfo", "MemTotal: 0 kB\nSwapTotal: 0 kB"),
        ("sys/devices/system/cpu/online", ""),
        ("sys/devices/system/cpu/online", "what"),
    ],
)
def test_implausible_read_is_an_error_and_never_a_size(rig, file, text):
    rig.node.tree.write(file, text)
    assert_one_line(rig.run("run --once", code=1), file)
    assert not rig.api.stored_writes["hotplug"]


def test_state_from_a_newer_hotplug_is_left_alone(rig):
    rig.api.annotate("hotplug.internal/state", '{"version": 2}')
    assert_one_line(rig.run("run --once", code=1), "newer hotplug")
    assert not rig.api.stored_writes["hotplug"]


def test_daemon_waits_for_its_kubeconfig_and_recovers(rig, tmp_path):
    rig.start(wait=False, kubeconfig=str(tmp_path / "later"))
    rig.machine.plug_cpus(1)
    rig.wait_for(lambda: any("later" in error["message"] for error in rig.json("status")["errors"]))
    shutil.copy(rig.node.kubeconfig, tmp_path / "later")
    rig.node.wait_converged()


def test_control_characters_stay_text(rig):
    rig.write("etc/hotplug/cap.yaml", '"\\e[2J\\nfake": 1\n')
    output = rig.run("run --once").stdout
    assert "\\x1b[2J\\nfake" in output
    assert "\x1b" not in output + rig.condition()["message"]


def test_an_unknown_variable_is_only_a_warning(rig):
    result = hotplug("capacity", "--sysroot", rig.node.sysroot, env={"HOTPLUG_PORT": "tcp://10.0.0.1:9953"})
    assert "warning: environment: HOTPLUG_PORT: no such setting" in result.stderr


def test_a_cap_may_quote_its_version(rig):
    rig.write("etc/hotplug/cap.yaml", 'version: "1"\ncpus: 1\n')
    rig.run("run --once")
    assert rig.capacity("cpu") == "1"


def test_a_timeout_of_zero_looks_once(rig):
    rig.start()
    rig.run("wait --cpus 2 --timeout 60s")
    rig.run("wait --cpus 2 --timeout 0")
    assert "timed out" in rig.run("wait --cpus 3 --timeout 0s", code=3).stderr
