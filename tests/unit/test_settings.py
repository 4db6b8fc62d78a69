import re
from pathlib import Path

import pytest

from hotplug.host.files import load_settings
from hotplug.host.sysroot import Sysroot
from hotplug.model.errors import InputError
from hotplug.model.settings import Settings, environment_warnings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text="", environment=None, **flags):
        (tmp_path / "config.yaml").write_text(text)
        path = str(tmp_path / "config.yaml")
        return load_settings(Sysroot(tmp_path), path=path, environment=environment or {}, flags=flags)

    return load


def test_none_is_needed(tmp_path):
    assert load_settings(Sysroot(tmp_path), path=None, environment={}, flags={}) == Settings()


def test_flags_beat_the_environment_which_beats_the_file(load):
    text = "node_name: file\nkubeconfig: file\ncri_endpoint: file\n"
    settings = load(
        text, {"HOTPLUG_NODE_NAME": "env", "HOTPLUG_KUBECONFIG": "env"}, node_name="flag", kubeconfig=None
    )
    assert (settings.node_name, settings.kubeconfig, settings.cri_endpoint) == ("flag", "env", "file")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("online_cpus", "yes", True),
        ("online_cpus", "TRUE", True),
        ("update_oom_scores", "off", False),
        ("restart_interval", "1h30m", 5400),
        ("restart_interval", "90", 90),
        ("debounce", "20 ms", 0.02),
        ("balloon_hysteresis", "0.25Gi", 1 << 28),
        ("runtime_handlers", "runc, mine", ("runc", "mine")),
        ("metrics_address", "off", ""),
        ("metrics_address", "false", ""),
        ("metrics_address", ":9953", ":9953"),
        ("node_name", "101", "101"),
        ("balloon", "off", "ignore"),
        ("balloon", "on", "follow"),
        ("fence", "cordon", "cordon"),
        ("fence", "off", False),
        ("fence", "0", False),
        ("version", "1", 1),
    ],
)
def test_file_and_environment_take_the_same_spellings(load, name, text, expected):
    for settings in (
        load(f"{name}: {text}"),
        load(f"{name}: '{text}'"),
        load("", {f"HOTPLUG_{name.upper()}": text}),
    ):
        assert getattr(settings, name) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("online_cpu: true", "online_cpu: no such field. Did you mean online_cpus?"),
        ("onlineMemory:", "Did you mean online_memory?"),
        ("on_unplug: cordons", 'on_unplug: "cordons" is not a choice. Did you mean cordon?'),
        ("fence: taint", "fence: not a choice. Write true for the taint, cordon, or false"),
        ("debounce: soon", 'debounce: "soon" is not a duration'),
        ("debounce: 0", "more than zero"),
        ("online_cpus: maybe", "online_cpus: expected true or false"),
        ("node_name: [a]", "node_name: expected text"),
        ("balloon_hysteresis: 64", "Give a unit"),
        ("metrics_address: localhost", "HOST:PORT"),
        ("cap_file: cap.yaml", "absolute"),
        ("version: 2", "version"),
        ("online_cpus: true\nonline_cpus: false", "given twice"),
        ("online_cpus=true", "`name: value`"),
        ("a: 1\n---\nb: 2", "second document"),
    ],
)
def test_error_names_the_file_the_field_and_the_cure(load, text, words):
    with pytest.raises(InputError, match=r"config\.yaml: ") as error:
        load(text)
    assert words in str(error.value)


def test_misspelt_variable_gets_the_nearest_name(load):
    environment = {"HOTPLUG_ONLINE_CPU": "1", "HOTPLUG_CONFIG": "a", "HOTPLUG_FENCE": "on", "PORT": "1"}
    assert load("", environment) == Settings()
    (warning,) = environment_warnings(environment)
    assert warning.endswith(
        "ONLINE_CPU: no such setting, so it is ignored. Did you mean HOTPLUG_ONLINE_CPUS?"
    )


def test_the_variables_of_services_change_nothing_and_share_one_warning(load):
    ends = ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_METRICS", "PORT"]
    ends += [f"PORT_9953_TCP{end}" for end in ("", "_PROTO", "_PORT", "_ADDR")]
    environment = {f"{name}_{end}": "x" for name in ("HOTPLUG", "HOTPLUG_METRICS") for end in ends}
    assert load("", environment) == Settings()
    (warning,) = environment_warnings(environment)
    assert set(re.findall(r"HOTPLUG\w+", warning)) == set(environment)
    assert "enableServiceLinks" in warning


def test_example_uncommented_is_the_defaults_and_names_every_setting(load):
    example = (ROOT / "manifests/config.example.yaml").read_text()
    uncommented = re.sub(r"^#(?=\w+:)", "", example, flags=re.M)
    assert load(example) == load(uncommented) == Settings()
    assert set(re.findall(r"^(\w+):", uncommented, re.M)) == set(Settings.__struct_fields__)


def test_reference_names_every_setting():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/settings.md").read_text()))
    assert set(Settings.__struct_fields__) <= documented
