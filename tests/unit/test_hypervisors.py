"""hypervisors.yaml, and finding a node's machine among what it lists."""

import threading
from types import SimpleNamespace

import pytest

from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import InputError
from hotplug.model.resize import RefusedError
from hotplug.model.vm import HypervisorError, Listing, MachineRef, NodeIdentity
from hotplug.resize.config import parse_hypervisors
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.machines import MachineCache

NODE = NodeIdentity(node="worker-3", provider_id="", system_uuid="1234")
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


def having(name, *machines, **more):
    listing = Listing(machines=tuple(MachineRef(id=each, name=each, uuid="1234") for each in machines))
    driver = SimpleNamespace(list_machines=lambda: listing, close=lambda: None)
    return Hypervisor(name=name, connect=lambda: driver, **more)


def find_machine(node, hypervisors, *others, **options):
    changed = threading.Event()
    cache = MachineCache(hypervisors, ClusterClock(lambda: None), changed=changed.set, **options)
    cache.set_nodes([node, *others])
    while (found := cache.look_up(node)) is None:
        changed.wait(0.05)
        changed.clear()
    if isinstance(found, Exception):
        raise found
    return found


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
        find_machine(NodeIdentity(node="a", provider_id="", system_uuid=""), [having("rack1", "a")])


def test_a_hypervisor_that_hangs_is_only_a_warning():
    ended = threading.Event()
    hanging = Hypervisor(name="rack3", connect=lambda: ended.wait() and down())
    listed = [having("rack1"), having("rack2", "k8s-a", only="k8s-*"), hanging]
    found = find_machine(NODE, listed, duplicate_uuid_wait=1)
    ended.set()
    assert (found.hypervisor, found.unasked) == ("rack2", ("rack3 could not be asked: no answer in 1 s.",))


def a_program():
    """It cannot list, and names each machine after the node that it is asked about."""
    driver = SimpleNamespace(
        list_machines=lambda: None,
        find=lambda node: [MachineRef(id=node.node, name=node.node)],
        close=lambda: None,
    )
    return Hypervisor(name="program", connect=lambda: driver)


@pytest.mark.parametrize(
    ("hypervisor", "provider_id", "uuid"),
    [
        (having("rack", "worker-3", only="*"), "", "1234"),
        (having("rack", "worker-3", only="*"), "cloud://1234", "other"),
        (a_program(), "", "1234"),
    ],
)
def test_a_machine_that_two_nodes_claim_is_never_touched(hypervisor, provider_id, uuid):
    rival = NodeIdentity(node="liar", provider_id=provider_id, system_uuid=uuid)
    assert find_machine(NODE, [hypervisor]).machine.name == "worker-3"
    for node, other in ((NODE, rival), (rival, NODE)):
        with pytest.raises(RefusedError, match=f"claimed by {other.node} too"):
            find_machine(node, [hypervisor], other)


@pytest.mark.parametrize(
    ("name", "only", "allowed"),
    [
        ("worker-3", None, True),
        ("Worker-3.example.com", None, True),
        ("database", None, False),
        ("worker-30", None, False),
        ("k8s-worker-3", "k8s-*", True),
    ],
)
def test_with_no_only_the_autoscaler_needs_the_machine_to_have_the_nodes_name(name, only, allowed):
    hypervisors = [having("rack", name, only=only)]
    assert find_machine(NODE, hypervisors).machine.name == name
    if allowed:
        assert find_machine(NODE, hypervisors, needs_name=True).machine.name == name
    else:
        with pytest.raises(RefusedError, match="add `only` to the entry rack"):
            find_machine(NODE, hypervisors, needs_name=True)
