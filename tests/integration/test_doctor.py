import pytest

from hotplug.sim import FAULTS, Pod, RuntimeSettings
from tests.integration.operating import as_json, hotplug, program, put, sim

SETTINGS = "etc/hotplug/config.yaml"
RULES = "usr/lib/udev/rules.d/40-hotplug.rules"
CPU_RULE = 'SUBSYSTEM=="cpu", ACTION=="add", TEST=="online", ATTR{online}=="0", ATTR{online}="1"\n'
MEMORY_RULE = """\
SUBSYSTEM!="memory", GOTO="end"
ACTION!="add", GOTO="end"
CONST{arch}=="s390*", GOTO="end"
ENV{.state}="online"
ATTR{state}=="offline", ATTR{state}="$env{.state}"
LABEL="end"
"""
HYPER_V_RULE = f"""\
ATTR{{[dmi/id]sys_vendor}}=="Microsoft Corporation", GOTO="apply"
GOTO="end"
LABEL="apply"
{CPU_RULE}LABEL="end"
"""


def examine(node, code=1, **options):
    return {check["name"]: check for check in as_json(node, "doctor", code=code, **options)["checks"]}


def test_a_sound_node_passes_every_check_and_is_not_written_to(tmp_path):
    with sim({"version": "1.36.2"}, max_cpus=8, pods=(Pod("web"),)) as node:
        flag = ("--executable", program(tmp_path / "idler"))
        hotplug(node, "install", *flag, env={"HOTPLUG_ONLINE_CPUS": "true"})
        checks = examine(node, code=0)
        not_ok = {name: check["status"] for name, check in checks.items() if check["status"] != "ok"}
        assert not_ok == {"descheduler": "skip"}, checks  # a kubelet may not list ConfigMaps
        assert checks["room-to-grow"]["detail"].startswith("2 CPUs online of 8 possible")
        lines = hotplug(node, "doctor").stdout.splitlines()
        assert [line.split()[1] for line in lines if line.startswith(("ok", "skip"))] == list(checks)
        assert lines[-1] == "A hot-add will reach the scheduler."
        assert node.api.stored_writes["hotplug"] == 0


def test_the_verdict_says_when_new_cpus_would_stay_offline(tmp_path):
    with sim() as node:
        hotplug(node, "install", "--executable", program(tmp_path / "idler"))
        verdict = as_json(node, "doctor")["verdict"]
    assert verdict["message"] == "A hot-add will reach the scheduler, once it has been brought online."
    assert "online_cpus" in verdict["cure"]


def test_settings_that_the_daemon_has_not_read_do_not_pass_for_a_cure(tmp_path):
    with sim() as node:
        hotplug(node, "install", "--executable", program(tmp_path / "idler"))
        put(node.sysroot, {SETTINGS: "online_cpus: true\n"})
        assert as_json(node, "doctor")["verdict"]["cure"] == "Run `hotplug install`."
        assert as_json(node, "install", "--executable", tmp_path / "idler")["verdict"]["cure"] == ""


def files(texts):
    return lambda node: put(node.sysroot, texts)


def overfill(node):
    node.pods.add(Pod("big", requests={"cpu": "1500m"}))
    node.machine.unplug_cpus(1)
    hotplug(node, "run", "--once")


def edit_reservation(node):
    config = node.sysroot / "var/lib/kubelet/config.yaml"
    config.write_text(config.read_text().replace("200Mi", "400Mi"))


RESTARTS = files({SETTINGS: "restart_kubelet: true\n"})
STATIC = {"kubelet": {"cpu_manager_policy": "static"}}
CASES = [
    (
        "cgroup-version",
        {},
        lambda n: n.tree.remove("sys/fs/cgroup/cgroup.controllers"),
        "fail",
        "unified_cgroup",
    ),
    ("cgroup-driver", {"kubelet": {"cgroup_driver": "cgroupfs"}}, None, "ok", "cgroupfs"),
    ("cgroup-driver", {}, lambda n: n.tree.hide("sys/fs/cgroup/kubepods.slice"), "fail", "cgroupRoot"),
    ("udev", {}, lambda n: n.tree.remove(".sysroot/uevents"), "warn", "libudev"),
    ("kubelet", {}, lambda n: n.kubelet.stop(), "fail", "systemctl start kubelet.service"),
    ("kubelet-config", {}, edit_reservation, "fail", "restart the kubelet"),
    ("kubelet-version", {}, None, "warn", "in-place pod resize"),
    ("kubelet-version", {"kubelet": {"version": "1.39.0"}}, None, "warn", "Upgrade hotplug"),
    ("credentials", {}, lambda n: n.api.stop(), "fail", "API server is up"),
    ("credentials", {}, lambda n: n.api.fail(403), "fail", "Check the credentials"),
    ("credentials", {}, lambda n: n.api.delete_node(), "fail", "--node-name"),
    ("credentials", {}, lambda n: n.reboot(report=False), "fail", "during this boot"),
    ("policy", {"policy": "absent"}, None, "fail", "Run `hotplug install --cluster`"),
    ("policy", {"policy": "absent"}, RESTARTS, "warn", "Run `hotplug install --cluster`"),
    ("policy", {"policy": "older"}, None, "warn", "can make the Node dip"),
    ("policy", {"policy": "unserved"}, None, "fail", "--feature-gates=MutatingAdmissionPolicy=true"),
    ("policy", {"kubelet": {"version": "1.31.4"}}, None, "fail", "restart_kubelet"),
    ("policy", {"kubelet": {"version": "1.32.3"}}, None, "ok", "in force"),
    ("policy", {}, lambda n: (n.machine.plug_cpus(1), hotplug(n, "run", "--once")), "ok", "in force"),
    ("fence", {}, None, "ok", "as the user hotplug:fence"),
    (
        "fence",
        {"fence_rights": False},
        None,
        "fail",
        "`hotplug install --cluster` as a cluster admin. Or set",
    ),
    ("fence", {"fence_rights": False, "policy": "unserved"}, RESTARTS, "ok", "no fence is needed"),
    ("fence", {}, files({SETTINGS: "fence: cordon\n"}), "warn", "CloudNativePG"),
    ("fence", {}, files({SETTINGS: "fence: false\n"}), "warn", "can be refused"),
    (
        "fence",
        {},
        lambda n: n.api.fence_rights.delete("validatingadmissionpolicies", "hotplug-fence"),
        "warn",
        "every kubelet can patch every Node",
    ),
    ("runtime", {}, lambda n: n.runtime.stop(), "warn", "--cri-endpoint"),
    (
        "swap-updates",
        {"runtime": RuntimeSettings(name="cri-o", version="1.35.6")},
        None,
        "warn",
        "CRI-O 1.36",
    ),
    ("swap-updates", {"runtime": RuntimeSettings(name="cri-o", version="1.36.0")}, None, "ok", "can update"),
    ("swap-updates", {"runtime": RuntimeSettings(name="docker")}, None, "warn", "cri-dockerd"),
    ("static-managers", STATIC, None, "fail", "restart_kubelet"),
    ("static-managers", STATIC, RESTARTS, "ok", "restarts the kubelet"),
    ("next-kubelet-start", STATIC, None, "warn", "after a resize would crash-loop"),
    ("next-kubelet-start", STATIC, lambda n: n.machine.plug_cpus(1), "warn", "now would crash-loop"),
    ("next-kubelet-start", STATIC, files({"var/lib/kubelet/cpu_manager_state": "{"}), "warn", "corrupt"),
    ("pods", {}, overfill, "warn", "default/big"),
    ("room-to-grow", {"max_cpus": 2}, None, "warn", "maximum of CPUs"),
    (
        "room-to-grow",
        {"max_cpus": 2},
        lambda n: n.tree.hide("sys/devices/system/memory"),
        "fail",
        "CONFIG_MEMORY",
    ),
    ("cpu-onlining", {}, files({RULES: CPU_RULE}), "ok", "40-hotplug.rules"),
    ("cpu-onlining", {}, files({RULES: f"# {CPU_RULE}{MEMORY_RULE}"}), "warn", "online_cpus"),
    (
        "cpu-onlining",
        {},
        files({RULES: CPU_RULE, "etc/udev/rules.d/40-hotplug.rules": ""}),
        "warn",
        "online_cpus",
    ),
    (
        "cpu-onlining",
        {},
        files({RULES: HYPER_V_RULE, "sys/class/dmi/id/sys_vendor": "QEMU"}),
        "warn",
        "offline",
    ),
    (
        "cpu-onlining",
        {},
        files({RULES: HYPER_V_RULE, "sys/class/dmi/id/sys_vendor": "Microsoft Corporation\n"}),
        "ok",
        "40-hotplug.rules",
    ),
    ("memory-onlining", {"auto_online": False}, files({RULES: CPU_RULE}), "warn", "online_memory"),
    ("memory-onlining", {"auto_online": False}, files({RULES: MEMORY_RULE}), "ok", "40-hotplug.rules"),
    (
        "limits",
        {},
        lambda n: n.api.annotate("hotplug.internal/paused", "true"),
        "fail",
        "kubectl annotate node sim",
    ),
    ("limits", {}, files({"etc/hotplug/cap.yaml": "cpus: 2\n"}), "warn", "2 CPUs"),
    ("daemon", {}, None, "fail", "hotplug install"),
    (
        "daemon",
        {},
        files({"etc/systemd/system/hotplug.service": "[Service]\nExecStart=x"}),
        "fail",
        "inactive",
    ),
]


@pytest.mark.parametrize(
    ("name", "description", "prepare", "status", "words"), CASES, ids=[f"{c[0]}-{c[3]}" for c in CASES]
)
def test_each_check_finds_its_fault_and_gives_the_cure(name, description, prepare, status, words):
    with sim(**description) as node:
        if prepare:
            prepare(node)
        check = examine(node)[name]
    assert check["status"] == status, check
    assert words in f"{check['detail']} {check['cure']}"
    assert bool(check["cure"]) == (status != "ok")


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_gives_a_traceback_or_a_finding_without_a_cure(fault):
    with sim(pods=(Pod("web"),)) as node:
        node.inject(fault)
        checks = examine(node, env={"HOTPLUG_API_TIMEOUT": "200ms", "HOTPLUG_CRI_TIMEOUT": "200ms"})
    assert all(check["cure"] for check in checks.values() if check["status"] in ("warn", "fail"))


@pytest.mark.parametrize("junk", [None, "", "\x00\x1b[2J nonsense"])
def test_a_machine_that_is_no_node_gets_an_answer_too(tmp_path, junk):
    names = (
        "proc/stat",
        "proc/1/comm",
        "sys/devices/system/cpu/online",
        "sys/devices/system/memory/block_size_bytes",
    )
    put(tmp_path, {} if junk is None else dict.fromkeys(names, junk))
    checks = examine(tmp_path)
    assert (checks["kubelet"]["status"], checks["policy"]["status"]) == ("fail", "skip")
    assert "\x1b[2J" not in hotplug(tmp_path, "doctor", code=1).output
