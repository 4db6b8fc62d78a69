"""A node's description, as people type it."""

import pytest

from hotplug.model.errors import InputError
from hotplug.sim import Description, KubeletSettings, Pod, parse_description

CLEAN = "cpus: 4\nmemory: 8Gi\nkubelet:\n  maxPods: 20\npods:\n  - name: web\n    requests: {cpu: 500m}\n"


def parse(text):
    return parse_description(text if isinstance(text, bytes) else text.encode(), source="node.yaml")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff# mine\r\n---\r\n" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("4", '"4"'),
        '{\n\t"cpus": 4, "memory": "8Gi", "kubelet": {"maxPods": 20},\n'
        '\t"pods": [{"name": "web", "requests": {"cpu": "500m"}}]}',
    ],
)
def test_every_way_of_saving_gives_the_same_node(text):
    pods = (Pod("web", {"cpu": "500m"}),)
    assert parse(text) == Description(cpus=4, memory="8Gi", kubelet=KubeletSettings(max_pods=20), pods=pods)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "pods:\nkubelet:\n"])
def test_what_is_left_out_or_empty_has_its_default(text):
    assert parse(text) == Description()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("numa_nodes: 2", "numa_nodes: no such field. Did you mean numaNodes?"),
        (f"```yaml\n{CLEAN}```", "Remove the ``` lines."),
        (CLEAN.replace(": ", ":\xa0", 1), "no-break space"),
        ("cpus: 0", "cpus: 0 is out of range. Give 1 to 1024."),
        ("memory: 8GB", "Write 8G or 8Gi."),
        ("memory: 8G", "not a whole number of 128Mi blocks. Try 8Gi."),
        ("memory: 8", "Give a unit"),
        ("memory: 1Pi", "Give less, or a larger blockSize."),
        ("swap: 2", "swap: "),
        ("hugepages: {2M: 4}", "Did you mean 2Mi?"),
        ("kubelet: {version: 1.30}", "kubelet: version: "),
        ("kubelet: {cgroupRoot: /../x}", "kubelet: cgroupRoot: "),
        ("kubelet: {evictionHard: {memory.available: '5,5%'}}", "not a percentage"),
        ("pods: [{name: ../x}]", "pods[0]: name: "),
        ("pods: [{name: a, requests: {memroy: 1Gi}}]", "Did you mean memory?"),
        ("pods: [{name: a, requests: {memory: 512m}}]", "Write 512Mi."),
        ("pods: [{name: a, requests: {memory: 2000m}}]", "Write 2000Mi."),
        ("pods: [{name: a, requests: {cpu: 2}, limits: {cpu: 1}}]", "above its limit"),
        ("pods: [{name: a, replicas: 2}, {name: a-1}]", "default/a-1 is given twice"),
    ],
)
def test_a_slip_is_named_with_its_cure(text, message):
    with pytest.raises(InputError) as caught:
        parse(text)
    assert str(caught.value).startswith("node.yaml: ")
    assert message in str(caught.value)
