"""hypervisors.yaml, and finding a node's machine among what it lists."""

import threading
from types import SimpleNamespace

import pytest

from hotplug.model.errors import InputError
from hotplug.model.node import Node
from hotplug.model.resize import RefusedError
from hotplug.model.vm import HypervisorError
from hotplug.resize.config import parse_hypervisors
from hotplug.resize.hypervisors import Hypervisor, find_machine

NODE = Node(name="worker-3", system_uuid="1234")
PROXMOX = "name: a, driver: proxmox, host: pve, user: u@pve, token_name: t"


def parse(*entries, source="/etc/fleet/h.yaml"):
    text = "version: 1\nhypervisors:\n" + "".join(f"  - {{{each}}}\n" for each in entries)
    return parse_hypervisors(text.encode(), source=source)


def test_paths_start_from_the_files_folder_and_a_bare_program_from_the_path():
    proxmox, near, bare = parse(
        f"{PROXMOX}, token_file: token, ca_file: /ca.pem",
        "name: 2, driver: command, command: [./resizer, a/b]",
        "name: c, driver: command, command: [resizer]",
    )
    assert (proxmox.token_file, proxmox.ca_file, proxmox.verify_tls) == ("/etc/fleet/token", "/ca.pem", True)
    assert (near.name, near.command, bare.command) == ("2", ("/etc/fleet/./resizer", "a/b"), ("resizer",))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "hypervisors: none is listed"),
        (["name: a, driver: libvrt"], r"hypervisors\[0\]: driver: .*Did you mean libvirt\?"),
        (["name: a"], "driver: it is missing. Choose from"),
        (["name: a, driver: libvirt"], "`uri`"),
        (["name: a, driver: libvirt, url: x"], r"url: no such field. Did you mean uri\?"),
        (["name: a, driver: libvirt, uri: 'qemu+ssh://me:hunter2@h/system'"], "uri: it holds a password"),
        (["name: a, driver: libvirt, uri: x, only: "], "only: expected text"),
        (["name: a, driver: command, command: resizer --now"], "command: expected a list"),
        (["name: a, driver: libvirt, uri: x"] * 2, r'hypervisors\[1\]: name: "a" is used twice'),
        ([PROXMOX], "one of token_file and token_env"),
        ([f"{PROXMOX}, token_value: hunter2"], "no secret belongs in this file. Use token_file"),
        (["name: a, driver: vsphere, host: 'https://me:hunter2@vc', user: u"], "host: give only a name"),
    ],
)
def test_a_slip_names_the_file_and_the_field_and_never_a_secret(entries, message):
    with pytest.raises(InputError, match=rf"^/etc/fleet/h\.yaml: .*{message}") as error:
        parse(*entries)
    assert "hunter2" not in str(error.value)


def test_a_secret_is_read_as_an_editor_saves_it_and_its_place_is_never_quoted(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    assert parse(f"{PROXMOX}, token_file: token", source=f"{tmp_path}/h.yaml")[0].secret() == "s3cret"
    for field in ("token_file", "token_env"):
        with pytest.raises(InputError, match=f"^{field}: ") as error:
            parse(f"{PROXMOX}, {field}: hunter2")[0].secret()
        assert "hunter2" not in str(error.value)


def having(name, *machines, closed=None, **more):
    found = [SimpleNamespace(name=each) for each in machines]
    driver = SimpleNamespace(find=lambda _: found, close=lambda: closed is None or closed.append(name))
    return Hypervisor(name=name, connect=lambda: driver, **more)


def down():
    raise HypervisorError("no route.")


@pytest.mark.parametrize(
    ("hypervisors", "message"),
    [
        (
            [having("rack1"), Hypervisor(name="rack2", connect=down)],
            "no running machine with the UUID 1234. Asked rack1: none. rack2: no route.",
        ),
        ([having("rack1", "a"), having("rack2", "b")], "several machines .* rack1: a. rack2: b."),
        ([having("rack1", "k8s-a", "b", only="k8s-*")], "several machines"),
        ([having("rack1", "database", only="k8s-*")], r'outside `only: "k8s-\*"`. Asked rack1: database.'),
    ],
)
def test_anything_but_one_allowed_match_is_a_refusal_that_lists_what_was_asked(hypervisors, message):
    with pytest.raises(RefusedError, match=message):
        find_machine(NODE, hypervisors)


def test_a_node_with_only_a_name_is_not_looked_for():
    with pytest.raises(RefusedError, match="no providerID and no system UUID"):
        find_machine(Node(name="a"), [having("rack1", "a")])


def test_a_hypervisor_that_hangs_is_only_a_warning_and_the_others_are_closed():
    closed, ended = [], threading.Event()
    hanging = Hypervisor(name="rack3", connect=lambda: ended.wait() and down())
    listed = [having("rack1", closed=closed), having("rack2", "k8s-a", closed=closed, only="k8s-*"), hanging]
    found = find_machine(NODE, listed, timeout=1)
    ended.set()
    assert (found.hypervisor, closed) == ("rack2", ["rack1"])
    assert found.warnings == ("rack3 could not be asked: no answer in 1 s.",)
