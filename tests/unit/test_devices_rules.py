from pathlib import Path

import pytest

from hotplug.devices.rules import DeviceRule, SlotRule, parse_rules
from hotplug.model.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "manifests" / "devices.example.yaml"


def parse(text):
    return parse_rules(text.encode(), source="rules.yaml")


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse(text)
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_example_reads_the_same_however_it_is_saved(encoding, line_end):
    rules = parse_rules(EXAMPLE.read_text().replace("\n", line_end).encode(encoding), source="example")
    assert rules.devices[0].udev == {"SUBSYSTEM": "tty", "ID_VENDOR_ID": "0403"}
    assert rules.devices[2] == DeviceRule(resource="example.com/fuse", path="/dev/fuse", count=20)
    assert rules.slots == (SlotRule(resource="example.com/startup", per_cpu=0.5, deadline=300),)


@pytest.mark.parametrize("typed", ["0403", "6001", "0x10de", "1.10", "00", "1e10", "on", "1_000"])
def test_an_unquoted_udev_value_is_the_text_that_was_typed(typed):
    (rule,) = parse(f"devices:\n- resource: a.io/b\n  udev:\n    ID_VENDOR_ID: {typed}\n").devices
    assert rule.udev == {"ID_VENDOR_ID": typed}


@pytest.mark.parametrize(
    "name",
    [
        "serial",
        "cpu",
        "Example.com/a",
        "a.io/",
        "a.io/b/c",
        "a.io/-b",
        "a.io/" + "b" * 64,
        "a" * 245 + "/b",
        "kubernetes.io/b",
        "x.kubernetes.io/b",
        "requests.a.io/b",
    ],
)
def test_a_bad_resource_name_is_refused_with_its_place(name):
    text = f"devices:\n- resource: a.io/good\n  path: /dev/a\n- path: /dev/b\n  resource: {name}\n"
    assert refusal(text).startswith("rules.yaml: line 5: devices[1].resource: ")


@pytest.mark.parametrize("field", ["path", "container_path"])
@pytest.mark.parametrize(
    "path",
    [
        "/etc/passwd",
        "/dev/../etc/*",
        "ttyUSB0",
        "/dev",
        "/dev/",
        "/device",
        "/de?/a",
        "/dev/shm/a",
        "/dev/**",
    ],
)
def test_a_path_that_is_not_plainly_under_dev_is_refused(field, path):
    text = f'devices:\n- resource: a.io/b\n  udev: {{SUBSYSTEM: tty}}\n  {field}: "{path}"\n'
    assert refusal(text).startswith(f"rules.yaml: line 4: devices[0].{field}: ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no rules"),
        ("version:\xa01\n\ndevices:\n", "no-break space on line 1"),
        ("version: 2", "line 1: version:"),
        ("device: []", "Did you mean devices?"),
        ("devices:\n  resource: a.io/b", "Begin each rule with"),
        ("devices:\n- resource: a.io/b", "line 2: devices[0]: nothing to match by"),
        ("devices:\n- {resource: a.io/b, path: /dev/a, count: 0}", "devices[0].count:"),
        (
            "devices:\n- {resource: a.io/b, path: /dev/a, containerPath: /dev/b}",
            "Did you mean container_path?",
        ),
        ("devices:\n- {resource: a.io/b, path: /dev/a, udev: }", "devices[0].udev: expected"),
        ("devices:\n- {resource: a.io/b, udev: {A: }}", "devices[0].udev.A: not text"),
        ("devices:\n- {resource: a.io/b, udev: {A: [x]}}", "devices[0].udev.A: not text"),
        ("devices:\n- {resource: a.io/b, udev: {subsystem: tty}}", "not a udev property"),
        ('devices:\n- {resource: a.io/b, udev: {"ATTRS{idVendor}": x}}', "not a udev property"),
        ('devices:\n- {resource: "a\\e[2J", path: /dev/a}', r'"a\x1b[2J"'),
        ("slots:\n- {resource: a.io/b}", "either count or per_cpu"),
        ("slots:\n- {resource: a.io/b, count: 1, per_cpu: 1}", "either count or per_cpu"),
        ("slots:\n- {resource: a.io/b, per_cpu: .nan}", "slots[0].per_cpu:"),
        ("slots:\n- {resource: a.io/b, count: 1, deadline: soon}", "not a duration"),
        (
            "devices: [{resource: a.io/b, path: /dev/a}]\nslots: [{resource: a.io/b, count: 1}]",
            "another rule",
        ),
    ],
)
def test_a_bad_rule_is_refused(text, expected):
    assert expected in refusal(text)


@pytest.mark.parametrize("typed", ["TTY", "Tty", "tty.", "\uff54ty", " tty ", "", "tty|", "tty | usb"])
def test_a_subsystem_that_could_never_match_is_refused(typed):
    text = f'devices:\n- resource: a.io/b\n  udev:\n    SUBSYSTEM: "{typed}"\n'
    assert refusal(text).startswith("rules.yaml: line 4: devices[0].udev.SUBSYSTEM: ")


def test_a_version_may_be_written_as_a_spreadsheet_would():
    assert parse('{"version": 1.0, "slots": [{"resource": "a.io/b", "count": 2.0}]}').slots[0].count == 2


@pytest.mark.parametrize(("per_cpu", "cpus", "slots"), [(0.5, 1, 1), (0.5, 5, 2), (2, 3, 6), (0.58, 50, 29)])
def test_slots_per_cpu_round_down_but_never_to_none(per_cpu, cpus, slots):
    assert SlotRule(resource="a.io/b", per_cpu=per_cpu).limit(cpus) == slots
