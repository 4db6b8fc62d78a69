"""What the kubelet's next start would meet, which need not be what the running one has."""

import pytest

from tests.integration.rig import kubelet


def edit_kubelet(rig, old, new):
    config = rig.node.sysroot / "var/lib/kubelet/config.yaml"
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))


def next_start(rig):
    return next(each for each in rig.json("doctor", code=1)["checks"] if each["name"] == "next-kubelet-start")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("failSwapOn: false", "", "failSwapOn"), ("200Mi", "900Mi", "another configuration")],
)
def test_daemon_does_not_restart_the_kubelet_into_it(build, old, new, words):
    rig = build(policy="absent", settings={"restart_kubelet": True})
    rig.run("run --once")
    edit_kubelet(rig, old, new)
    rig.machine.plug_cpus(1)
    plan = rig.json("plan")
    assert "kubelet" not in {change["kind"] for change in plan["changes"]}
    assert words in plan["problems"][0]["message"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("failSwapOn: false", "", "swapoff"),
        ("kubeReserved:", "cpuManagerPolicy: static\nkubeReserved:", "crash-loop"),
    ],
)
def test_doctor_judges_the_files_as_they_are_now(build, old, new, words):
    rig = build(policy="absent")
    rig.run("run --once")
    assert next_start(rig)["status"] == "ok"
    edit_kubelet(rig, old, new)
    assert words in str(next_start(rig))


def test_slip_in_the_settings_stops_neither_the_repair_nor_a_forced_uninstall(build):
    rig = build(kubelet=kubelet(cpu_manager_policy="static"), settings={"online_cpu": True})
    rig.node.kubelet.stop()
    rig.machine.plug_cpus(1)
    assert "Did you mean online_cpus?" in rig.run("repair-state").stderr
    rig.node.kubelet.start()
    assert rig.capacity("cpu") == "3"
    rig.run("uninstall", code=2)
    rig.run("uninstall --force")
