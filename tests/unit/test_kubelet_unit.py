"""The kubelet's arguments, from unit files as each distribution ships them."""

import pytest

from hotplug.host.sysroot import Sysroot
from hotplug.host.unitfiles import read_service
from hotplug.kubelet.unit import find_unit, next_kubelet, repair_drop_in, repairs_at_start
from hotplug.model.errors import InputError, NoKubeletError

ETC, LIB = "etc/systemd/system", "usr/lib/systemd/system"
KUBEADM = {
    f"{LIB}/kubelet.service": "[Unit]\nDescription=kubelet\n[Service]\nExecStart=/usr/bin/kubelet\n",
    f"{LIB}/kubelet.service.d/10-kubeadm.conf": """\
# Note: This dropin only works with kubeadm and kubelet v1.11+
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/b.conf --kubeconfig=/k.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBEADM_ARGS $KUBELET_EXTRA_ARGS
""",
}
BASE = ["--bootstrap-kubeconfig=/b.conf", "--kubeconfig=/k.conf", "--config=/var/lib/kubelet/config.yaml"]


def tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Sysroot(folder)


def service(line):
    return f"[Service]\nExecStart={line}\n"


def test_node_that_has_not_joined_has_a_unit_but_no_configuration(tmp_path):
    sysroot = tree(tmp_path, KUBEADM)
    unit = find_unit(sysroot)
    assert (unit.name, unit.launch.distribution) == ("kubelet.service", "kubeadm")
    assert list(unit.launch.arguments) == BASE
    with pytest.raises(InputError, match=r"config\.yaml: No such file"):
        next_kubelet(sysroot)


@pytest.mark.parametrize(
    "text",
    [
        'KUBELET_EXTRA_ARGS="--root-dir=/data --cpu-manager-policy=static"\n',
        "# KUBELET_EXTRA_ARGS=--no\nKUBELET_EXTRA_ARGS=--root-dir=/data --cpu-manager-policy=static \n",
        "KUBELET_EXTRA_ARGS='--root-dir=/data\n  --cpu-manager-policy=static'\nOTHER=1\n",
        'KUBELET_EXTRA_ARGS="--root-dir=/data \\\n--cpu-manager-policy=static"',
        "KUBELET_EXTRA_ARGS=--root-dir=/data \\\n  --cpu-manager-policy=static\n",
    ],
)
def test_environment_file_reaches_the_configuration(tmp_path, text):
    files = {"etc/default/kubelet": text, "var/lib/kubelet/config.yaml": "kind: KubeletConfiguration\n"}
    config = next_kubelet(tree(tmp_path, KUBEADM | files)).config
    assert (config.root_dir, config.static_cpus) == ("/data", True)


def test_drop_in_under_etc_hides_the_packaged_one_of_its_name(tmp_path):
    override = "[Service]\nEnvironment=A=x\nExecStart=\nExecStart=/bin/kubelet \\\n # why\n --v=${A}5%%\n"
    sysroot = tree(tmp_path, KUBEADM | {f"{ETC}/kubelet.service.d/10-kubeadm.conf": override})
    assert list(find_unit(sysroot).launch.arguments) == ["--v=x5%"]


@pytest.mark.parametrize(
    "line",
    [
        "/usr/local/bin/kubenswrapper /usr/bin/kubelet --root-dir /data",
        "/bin/bash -c 'exec /opt/kubelet --root-dir=/data'",
        "/usr/bin/env HOME=/var/lib/kubelet kubelet --root-dir=/data",
    ],
)
def test_wrappers_are_seen_through(tmp_path, line):
    assert next_kubelet(tree(tmp_path, {f"{ETC}/kubelet.service": service(line)})).config.root_dir == "/data"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {f"{ETC}/k3s.service": service("/bin/k3s \\\n server \\\n '--kubelet-arg' 'max-pods=7' \\\n")},
            ("k3s", "k3s.service", True, "/var/lib/kubelet"),
        ),
        (
            {
                f"{LIB}/rke2-server.service": service("/usr/bin/rke2 server"),
                f"{LIB}/rke2-agent.service": service("/usr/bin/rke2 agent"),
                f"{ETC}/multi-user.target.wants/rke2-agent.service": "",
                "etc/rancher/rke2/config.yaml": "kubelet-arg: [max-pods=7]\n",
            },
            ("rke2", "rke2-agent.service", False, "/var/lib/kubelet"),
        ),
        (
            {
                f"{ETC}/k0sworker.service": service('/bin/k0s worker "--kubelet-extra-args=--max-pods=7"'),
                "run/k0s/kubelet/config.yaml": "kind: KubeletConfiguration\n",
            },
            ("k0s", "k0sworker.service", False, "/var/lib/k0s/kubelet"),
        ),
        (
            {
                f"{ETC}/snap.microk8s.daemon-kubelite.service": service("/usr/bin/snap run microk8s.x"),
                "var/snap/microk8s/current/args/kubelet": "--root-dir=${SNAP_COMMON}/k\n--max-pods=7\n",
            },
            ("microk8s", "snap.microk8s.daemon-kubelite.service", True, "/var/snap/microk8s/common/k"),
        ),
    ],
)
def test_each_distribution_is_found_while_stopped(tmp_path, files, expected):
    found = next_kubelet(tree(tmp_path, files))
    assert (found.distribution, found.unit, found.hosts_control_plane, found.config.root_dir) == expected
    assert found.config.max_pods == 7


def test_masked_unit_is_no_kubelet(tmp_path):
    sysroot = tree(tmp_path, KUBEADM | {f"{ETC}/other": ""})
    (tmp_path / ETC / "kubelet.service").symlink_to("/dev/null")
    with pytest.raises(NoKubeletError, match="--unit"):
        next_kubelet(sysroot)


def test_drop_in_adds_a_bounded_repair_that_cannot_fail_the_start(tmp_path):
    sysroot = tree(tmp_path, KUBEADM)
    assert not repairs_at_start(sysroot, "kubelet.service")
    drop_in = repair_drop_in("kubelet.service", ["/opt/my tools/hotplug"])
    assert drop_in.path == "/etc/systemd/system/kubelet.service.d/50-hotplug-repair.conf"
    tree(tmp_path, {drop_in.path[1:]: drop_in.text})
    assert repairs_at_start(sysroot, "kubelet.service")
    assert read_service(sysroot, "kubelet.service").before == (
        '-"/opt/my tools/hotplug" repair-state --unit=kubelet.service --timeout=45s',
    )
