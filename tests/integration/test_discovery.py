"""Each distribution's processes, units and files, laid out as its source code lays them out."""

from dataclasses import dataclass, field

import pytest
import yaml

from hotplug.host.clock import Clock
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.process import KubeletFinder, find_running
from hotplug.kubelet.unit import next_kubelet
from hotplug.model.kubelet import Threshold
from hotplug.model.settings import Settings
from hotplug.reconcile.connections import cri_endpoint
from tests.integration.operating import put
from tests.integration.rig import kubelet as kubelet_settings

MIB = 1 << 20
HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
UNITS = "etc/systemd/system"
K3S_SOCKET = "/run/k3s/containerd/containerd.sock"
RANCHER_DEFAULTS = f"""{HEAD}containerRuntimeEndpoint: unix://{K3S_SOCKET}
evictionHard: {{imagefs.available: 5%, nodefs.available: 5%}}
"""
RKE2 = "/var/lib/rancher/rke2/agent"
SNAP = "/var/snap/microk8s"


@dataclass(kw_only=True)
class Fixture:
    unit: str
    name: str
    cmdline: str
    files: dict
    distribution: str
    kubeconfig: str
    socket: str
    root_dir: str = "/var/lib/kubelet"
    node_name: str | None = None
    reserved: dict = field(default_factory=lambda: {"memory": 300 * MIB})
    memory_eviction: Threshold | None = None
    control_plane: bool = False


def argv(*words):
    return "".join(f"{word}\0" for word in words)


def k3s_unit(*words):
    """As k3s' install script writes it."""
    lines = "".join(f"\t'{word}' \\\n" for word in words[1:])
    return (
        "[Service]\nType=notify\nEnvironmentFile=-/etc/default/%N\n"
        f"EnvironmentFile=-/etc/systemd/system/k3s{'-agent' * (words[0] == 'agent')}.service.env\n"
        f"ExecStart=/usr/local/bin/k3s \\\n    {words[0]} \\\n{lines}\n"
    )


FIXTURES = {
    "kubeadm": Fixture(
        unit="kubelet",
        name="kubelet",
        cmdline=argv(
            "/usr/bin/kubelet",
            "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
            "--kubeconfig=/etc/kubernetes/kubelet.conf",
            "--config=/var/lib/kubelet/config.yaml",
            "--container-runtime-endpoint=unix:///var/run/crio/crio.sock",
        ),
        files={
            "usr/lib/systemd/system/kubelet.service": "[Service]\nExecStart=/usr/bin/kubelet\n",
            "usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": "[Service]\n"
            'Environment="KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf"\n'
            'Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"\n'
            "EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nExecStart=\n"
            "ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS "
            "$KUBELET_KUBEADM_ARGS\n",
            "var/lib/kubelet/kubeadm-flags.env": "KUBELET_KUBEADM_ARGS="
            '"--container-runtime-endpoint=unix:///var/run/crio/crio.sock"\n',
            "var/lib/kubelet/config.yaml": f"{HEAD}kubeReserved: {{memory: 300Mi}}\n",
        },
        distribution="kubeadm",
        kubeconfig="/etc/kubernetes/kubelet.conf",
        socket="/var/run/crio/crio.sock",
        memory_eviction=Threshold(quantity=100 * MIB),
    ),
    # k3s overwrites its arguments with a short title, so these come from the unit alone.
    "k3s server": Fixture(
        unit="k3s",
        name="k3s-server",
        cmdline="/usr/local/bin/k3s server" + "\0" * 90,
        files={
            f"{UNITS}/k3s.service": k3s_unit(
                "server",
                "-d",
                "/data/k3s",
                "--node-name",
                "edge-1",
                "--kubelet-arg=kube-reserved=memory=300Mi",
            ),
            "data/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf": RANCHER_DEFAULTS,
        },
        distribution="k3s",
        kubeconfig="/data/k3s/agent/kubelet.kubeconfig",
        socket=K3S_SOCKET,
        node_name="edge-1",
        control_plane=True,
    ),
    "k3s agent with flags only": Fixture(
        unit="k3s-agent",
        name="k3s-agent",
        cmdline="/usr/local/bin/k3s agent\0",
        files={
            f"{UNITS}/k3s-agent.service": k3s_unit("agent", "--docker", "--with-node-id"),
            f"{UNITS}/k3s-agent.service.env": "K3S_NODE_NAME='edge-2'\nK3S_TOKEN='secret'\n",
            "etc/rancher/node/id": "5f3a9c1e\n",
            "etc/rancher/k3s/config.yaml": "kubelet-arg:\n  - kube-reserved=memory=100Mi\n",
            "etc/rancher/k3s/config.yaml.d/10.yaml": "kubelet-arg+: system-reserved=memory=200Mi\n",
        },
        distribution="k3s",
        kubeconfig="/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
        socket="/run/k3s/cri-dockerd/cri-dockerd.sock",
        node_name="edge-2-5f3a9c1e",
    ),
    "rke2": Fixture(
        unit="rke2-server",
        name="kubelet",
        cmdline=argv(
            "kubelet",
            "--volume-plugin-dir=/var/lib/kubelet/volumeplugins",
            f"--config-dir={RKE2}/etc/kubelet.conf.d",
            "--hostname-override=cp-1",
            f"--kubeconfig={RKE2}/kubelet.kubeconfig",
            "--kube-reserved=memory=300Mi",
        ),
        files={
            "usr/local/lib/systemd/system/rke2-server.service": "[Service]\n"
            "ExecStart=/usr/local/bin/rke2 server\n",
            "etc/rancher/rke2/config.yaml": "node-name: cp-1\nkubelet-arg: [kube-reserved=memory=300Mi]\n",
            f"{RKE2[1:]}/etc/kubelet.conf.d/00-rke2-defaults.conf": RANCHER_DEFAULTS,
        },
        distribution="rke2",
        kubeconfig=f"{RKE2}/kubelet.kubeconfig",
        socket=K3S_SOCKET,
        node_name="cp-1",
        control_plane=True,
    ),
    "k0s": Fixture(
        unit="k0sworker",
        name="kubelet",
        cmdline=argv(
            "/var/lib/k0s/bin/kubelet",
            "--root-dir=/var/lib/k0s/kubelet",
            "--config=/run/k0s/kubelet/config.yaml",
            "--kubeconfig=/var/lib/k0s/kubelet.conf",
            "--containerd=/run/k0s/containerd.sock",
            "--kube-reserved=memory=300Mi",
        ),
        files={
            f"{UNITS}/k0sworker.service": "[Service]\nExecStart=/usr/local/bin/k0s worker "
            "--kubelet-extra-args=--kube-reserved=memory=300Mi --token-file=/etc/k0s/token\n",
            "run/k0s/kubelet/config.yaml": f"{HEAD}containerRuntimeEndpoint: unix:///run/k0s/containerd.sock\n",
        },
        distribution="k0s",
        kubeconfig="/var/lib/k0s/kubelet.conf",
        socket="/run/k0s/containerd.sock",
        root_dir="/var/lib/k0s/kubelet",
        memory_eviction=Threshold(quantity=100 * MIB),
    ),
    "microk8s": Fixture(
        unit="snap.microk8s.daemon-kubelite",
        name="kubelite",
        cmdline=argv(
            "/snap/microk8s/8148/kubelite",
            f"--kubelet-args-file={SNAP}/current/args/kubelet",
            "--start-control-plane=true",
        ),
        files={
            f"{UNITS}/snap.microk8s.daemon-kubelite.service": "[Service]\n"
            "ExecStart=/usr/bin/snap run microk8s.daemon-kubelite\n",
            f"{SNAP[1:]}/current/args/kubelet": "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n"
            "--root-dir=${SNAP_COMMON}/var/lib/kubelet\n"
            '--eviction-hard="memory.available<100Mi,nodefs.available<1Gi,imagefs.available<1Gi"\n'
            "--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock\n"
            "# --kube-reserved=memory=1Gi\n--system-reserved memory=300Mi\n",
        },
        distribution="microk8s",
        kubeconfig=f"{SNAP}/current/credentials/kubelet.config",
        socket=f"{SNAP}/common/run/containerd.sock",
        root_dir=f"{SNAP}/common/var/lib/kubelet",
        memory_eviction=Threshold(quantity=100 * MIB),
        control_plane=True,
    ),
}


def process(root, name, cmdline, cgroup, *, pid=900, uid=0, nested=""):
    files = {
        "stat": f"{pid} ({name}) S 1 {'0 ' * 17}4200{' 0' * 30}",
        "status": f"Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nNSpid:\t{pid}{nested}\n",
        "comm": f"{name}\n",
        "cmdline": cmdline,
        "cgroup": f"0::{cgroup}\n",
    }
    put(root, {f"proc/{pid}/{file}": text for file, text in files.items()})
    put(root, {"proc/stat": "cpu 0 0 0 0 0 0 0 0 0 0\nbtime 1700000000\n"})


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize("fixture", FIXTURES.values(), ids=FIXTURES)
def test_the_kubelet_is_found_with_its_files_and_reservations(tmp_path, fixture, running):
    put(tmp_path, fixture.files)
    if running:
        process(tmp_path, fixture.name, fixture.cmdline, f"/system.slice/{fixture.unit}.service")
    kubelet = (
        KubeletFinder(Sysroot(tmp_path), Clock()).current() if running else next_kubelet(Sysroot(tmp_path))
    )
    config = kubelet.config
    assert (kubelet.distribution, kubelet.unit) == (fixture.distribution, f"{fixture.unit}.service")
    assert kubelet.hosts_control_plane == fixture.control_plane
    assert (config.kubeconfig, config.root_dir) == (fixture.kubeconfig, fixture.root_dir)
    assert config.cri_endpoint.removeprefix("unix://") == fixture.socket
    assert config.hostname_override == fixture.node_name
    assert {name: count for name, count in config.reserved.items() if count} == fixture.reserved
    assert config.eviction.get("memory") == fixture.memory_eviction


def test_talos_has_no_unit_and_keeps_its_files_behind_absolute_links(tmp_path):
    put(
        tmp_path,
        {
            "usr/lib/os-release": 'NAME="Talos"\nID=talos\n',
            "system/overlays/kubelet.yaml": f"{HEAD}containerRuntimeEndpoint: /var/run/containerd/c.sock\n",
            "system/overlays/reserve.conf": f"{HEAD}systemReserved: {{memory: 300Mi}}\n",
            "etc/kubernetes/conf.d/README": "",
            "var/.keep": "",
        },
    )
    links = {
        "etc/os-release": "/usr/lib/os-release",
        "etc/kubernetes/kubelet.yaml": "/system/overlays/kubelet.yaml",
        "etc/kubernetes/conf.d/10.conf": "/system/overlays/reserve.conf",
        "var/run": "/run",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    flags = ("--config=/etc/kubernetes/kubelet.yaml", "--config-dir=/etc/kubernetes/conf.d")
    process(tmp_path, "kubelet", argv("/usr/local/bin/kubelet", *flags), "/podruntime/kubelet")
    kubelet = KubeletFinder(Sysroot(tmp_path), Clock()).current()
    assert (kubelet.distribution, kubelet.unit) == ("talos", None)
    assert kubelet.config.reserved["memory"] == 300 * MIB
    assert cri_endpoint(Sysroot(tmp_path), Settings(), kubelet) == f"{tmp_path}/run/containerd/c.sock"


def test_a_k3s_that_has_moved_to_a_cgroup_of_its_own_still_has_its_units_arguments(tmp_path):
    fixture = FIXTURES["k3s server"]
    put(tmp_path, fixture.files | {f"{UNITS}/multi-user.target.wants/k3s.service": ""})
    process(tmp_path, fixture.name, fixture.cmdline, "/k3s")
    assert KubeletFinder(Sysroot(tmp_path), Clock()).current().config.kubeconfig == fixture.kubeconfig


@pytest.mark.parametrize(
    ("name", "cmdline", "cgroup", "more"),
    [
        ("k3s", argv("k3s", "kubectl", "get", "nodes"), "/user.slice", {}),
        ("kubelet", argv("kubelet", "--version"), "/user.slice", {}),
        ("kubelet", argv("kubelet"), "/user.slice", {"uid": 1000}),
        ("kubelet", argv("kubelet"), "/kubepods.slice/pod1/cri-containerd-1.scope", {}),
        ("kubelet", argv("kubelet"), "/system.slice/docker-1.scope/kubelet.service", {"nested": "\t212"}),
    ],
)
def test_a_namesake_is_not_taken_for_the_kubelet(tmp_path, name, cmdline, cgroup, more):
    process(tmp_path, name, cmdline, cgroup, **more)
    assert find_running(Sysroot(tmp_path)) is None
    process(tmp_path, "kubelet", argv("kubelet"), "/system.slice/kubelet.service", pid=901)
    assert find_running(Sysroot(tmp_path)).process.pid == 901


def test_a_k3s_server_without_an_agent_has_no_kubelet(tmp_path):
    put(tmp_path, {f"{UNITS}/k3s.service": k3s_unit("server", "--disable-agent")})
    process(tmp_path, "k3s-server", "/usr/local/bin/k3s server\0", "/system.slice/k3s.service")
    assert find_running(Sysroot(tmp_path)) is None


ONE_CPU = "kubelet-arg: [kube-reserved=cpu=1]\n"


def rancher_config(root, product, words, files):
    unit = "k3s" if product == "k3s" else "rke2-server"
    put(root, {f"{UNITS}/{unit}.service": f"[Service]\nExecStart=/usr/local/bin/{product} server {words}\n"})
    put(root, {f"etc/rancher/{product}/config.yaml{name}": text for name, text in files.items()})
    return next_kubelet(Sysroot(root)).config


@pytest.mark.parametrize("product", ["k3s", "rke2"])
@pytest.mark.parametrize(
    ("words", "files"),
    [
        ("--kubelet-arg=max-pods=110", {"": ONE_CPU}),
        ("--kubelet-arg=kube-reserved=cpu=1", {"": "kubelet-arg: kube-reserved=cpu=2\n"}),
        ("--kubelet-arg --kube-reserved=cpu=1", {}),
        ("-kubelet-arg kube-reserved=cpu=1", {}),
        ("--kube-scheduler-arg --config=/etc/scheduler.yaml", {"": ONE_CPU}),
        ("--kubelet-arg=kube-reserved+=cpu=1", {}),
        ("--kubelet-arg=kube-reserved-=cpu=2", {"": ONE_CPU}),
        ("", {".d/10.YAML": ONE_CPU}),
        ("", {"": ONE_CPU, ".d/old.yaml/notes": ""}),
        ("", {"": f"node-name:\ndata-dir:\n{ONE_CPU}"}),
    ],
)
def test_kubelet_arguments_are_gathered_as_k3s_gathers_them(tmp_path, product, words, files):
    config = rancher_config(tmp_path, product, words, files)
    assert (config.reserved, config.hostname_override) == ({"cpu": 1000}, None)
    assert config.kubeconfig == f"/var/lib/rancher/{product}/agent/kubelet.kubeconfig"


@pytest.mark.parametrize(("sign", "kept"), [("=", {}), ("+=", {"ephemeral-storage": Threshold(percent=5)})])
def test_a_plus_keeps_the_thresholds_of_k3s(tmp_path, sign, kept):
    config = rancher_config(tmp_path, "k3s", f"--kubelet-arg=eviction-hard{sign}memory.available<1Mi", {})
    assert config.eviction == {"memory": Threshold(quantity=MIB)} | kept


def test_k0s_takes_its_extra_arguments_as_a_second_word(tmp_path):
    unit = '[Service]\nExecStart=/usr/bin/k0s worker --kubelet-extra-args "--max-pods=7 --v=2"\n'
    put(tmp_path, FIXTURES["k0s"].files | {f"{UNITS}/k0sworker.service": unit})
    assert next_kubelet(Sysroot(tmp_path)).config.max_pods == 7


def test_k0s_keeps_only_the_last_of_a_repeated_flag(tmp_path):
    extra = "--kube-reserved=memory=1Gi --kube-reserved=cpu=1"
    unit = f'[Service]\nExecStart=/usr/bin/k0s worker "--kubelet-extra-args={extra}"\n'
    put(tmp_path, FIXTURES["k0s"].files | {f"{UNITS}/k0sworker.service": unit})
    assert next_kubelet(Sysroot(tmp_path)).config.reserved == {"cpu": 1000}


def edit_config(rig, fields):
    config = yaml.safe_load(rig.node.tree.read("var/lib/kubelet/config.yaml"))
    rig.write("var/lib/kubelet/config.yaml", yaml.safe_dump(config | fields))


@pytest.mark.parametrize(("version", "reserved"), [("1.31.5", 0), ("1.32.3", 300 * MIB)])
def test_kubepods_follows_the_release_when_drop_ins_meet_an_empty_enforcement(build, version, reserved):
    rig = build(kubelet=kubelet_settings(version=version, enforce_pods=bool(reserved)))
    edit_config(rig, {"enforceNodeAllocatable": []})
    rig.write("etc/kubelet.d/notes", "")
    cmdline = rig.node.sysroot / f"proc/{find_running(Sysroot(rig.node.sysroot)).process.pid}/cmdline"
    cmdline.write_text(cmdline.read_text() + argv("--config-dir=/etc/kubelet.d"))

    def shortfall():
        total = int(rig.node.tree.read("proc/meminfo").split()[1]) * 1024
        return total - int(rig.kubepods("memory.max"))

    rig.run("run --once")
    assert shortfall() == reserved
    rig.api.stop()
    rig.machine.plug_memory("1Gi")
    rig.run("run --once", code=1)
    assert shortfall() == reserved


@pytest.mark.parametrize(("version", "swap"), [("1.33.1", False), ("1.34.3", True)])
def test_with_all_beta_off_swap_is_shared_out_only_once_it_is_stable(build, version, swap):
    rig = build(kubelet=kubelet_settings(version=version))
    edit_config(rig, {"featureGates": {"AllBeta": False}})
    rig.machine.plug_memory("2Gi")
    assert ("memory.swap.max" in rig.run("plan --verbose").stdout) == swap


def test_the_arguments_of_microk8s_are_not_read_as_a_shell_would(tmp_path):
    lines = " # --max-pods=1\n--node-labels=a=b#c --max-pods 7\n--kube-reserved='cpu=1\n"
    put(tmp_path, {"var/snap/microk8s/current/args/kubelet": lines})
    process(tmp_path, "kubelite", argv("/snap/microk8s/1/kubelite"), "/system.slice/kubelite.service")
    config = KubeletFinder(Sysroot(tmp_path), Clock()).current().config
    assert (config.max_pods, config.reserved) == (7, {"cpu": 1000})
