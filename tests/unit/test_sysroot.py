import os
import shutil
import subprocess
import sys

import pytest

from hotplug.host.sysroot import HostError, Sysroot, replace_file


@pytest.mark.parametrize("simulated", [False, True])
def test_only_a_simulated_node_loads_the_simulator_and_then_only_its_sysroot(tmp_path, simulated):
    if simulated:
        (tmp_path / ".sysroot").mkdir()
    code = (
        "import sys, hotplug.daemon.service, hotplug.cli.sysroot as cli; cli.open_sysroot(sys.argv[1]);"
        "print(*sorted(name for name in sys.modules if name.startswith('hotplug.sim')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert loaded == (["hotplug.sim", "hotplug.sim.sysroot"] if simulated else [])


def test_storage_is_measured_unless_it_is_missing_or_on_zfs(tmp_path):
    sysroot, device = Sysroot(tmp_path), tmp_path.stat().st_dev
    assert sysroot.filesystem_size("/") == shutil.disk_usage(tmp_path).total
    assert not sysroot.has_steady_size("/missing")
    (tmp_path / "proc/self").mkdir(parents=True)
    for kind, steady in (("ext4", True), ("zfs", False)):
        mount = f"30 1 {os.major(device)}:{os.minor(device)} / / rw shared:1 - {kind} tank rw\n"
        (tmp_path / "proc/self/mountinfo").write_text(mount)
        assert sysroot.has_steady_size("/") == steady


def test_replacing_a_file_leaves_nothing_else_behind_even_if_it_fails(tmp_path):
    path = tmp_path / "new/file"
    replace_file(str(path), b"text", mode=0o640)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"text", 0o640)
    with pytest.raises(HostError, match="cannot write"):
        replace_file(str(path.parent), b"text")
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


@pytest.mark.parametrize("target", ["/etc/passwd", "../../../../../../../../etc/passwd", "/link/passwd"])
def test_no_link_leads_out_of_the_root(tmp_path, target):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/passwd").write_text("the machine's own")
    (tmp_path / "link").symlink_to("/etc")
    (tmp_path / "etc/file").symlink_to(target)
    sysroot = Sysroot(tmp_path)
    assert sysroot.read("/link/file") == "the machine's own"
    assert os.readlink(sysroot.link_path("/link/file")) == target


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "a").symlink_to("/a")
    with pytest.raises(HostError, match="Too many levels"):
        Sysroot(tmp_path).read("/a")
