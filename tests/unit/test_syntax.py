import json

import pytest
import yaml

from hotplug.model.documents import LARGE, parse_document
from hotplug.model.errors import InputError


@pytest.mark.parametrize("text", ["a: é\n", '{\n\t"a": "é"\n}\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_changes_nothing(text, encoding):
    assert parse_document(f"\ufeff{text}".encode(encoding), source="file") == {"a": "é"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\n".encode("utf-32"), "line 1: not UTF-8 text. Save the file as UTF-8"),
        ("a: 1\n".encode("utf-16-le"), "line 1: not UTF-8 text"),
        ("# éééééé\n".encode() + b"\xe9\n\n\n", "line 2: not UTF-8 text"),
        ("# éééééé\n\x1b\n\n\n".encode(), "line 2: not UTF-8 text"),
        ("```\na: 1\n".encode("utf-8-sig"), "line 1, .* Remove the ``` lines"),
        ("a:\n\tb: 1\n".encode("utf-16"), "line 2, .* not tabs"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cure(data, message):
    with pytest.raises(InputError, match=f"^file: {message}"):
        parse_document(data, source="file")


def parse(text, **options):
    return parse_document(text.encode(), source="file", **options)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: 200\t# why", 200),
        ("a:\t200\t\n", 200),
        ("a: [1,\t2]\t# why", [1, 2]),
        ("a: 'x'\t# why", "x"),
        ("a: x\ty", "x\ty"),
        ("a: |\t# why\n  x\t# kept\n", "x\t# kept\n"),
        ("a: [1:30, 2024-01-02, =, 0x_, '1', !!str 1]", ["1:30", "2024-01-02", "=", "0x_", "1", "1"]),
        ("a: [!!int '1', !!bool yes, !!float 1, ~, 0x10, off]", [1, True, 1.0, None, 16, False]),
        ("a: 0x" + "f" * 5000, "0x" + "f" * 5000),
        ("b: &b {x: 1, y: 1}\nc: &c {x: 2, z: 2}\na: {y: 3, <<: [*b, *c]}", {"x": 1, "y": 3, "z": 2}),
        ("a: {<<: {x: 1}, <<: {y: 2}}", {"x": 1, "y": 2}),
        ("b: &x 1\nc: &x 2\na: *x", 2),
        ("b: &b {x: 1}\nc: &c {<<: *b, x: 2}\na: {<<: *c}", {"x": 2}),
        ("---\n---\na: 1\n---\n", 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values_are_read_as_kubernetes_reads_them(text, value):
    assert parse(text)["a"] == value


@pytest.mark.parametrize("tag", ["!!bool", "!!int", "!!float", "!!binary", "!!set", "!!python/name:id", "!x"])
@pytest.mark.parametrize("value", ["x", "[x]", "{x: y}"])
def test_a_tag_that_does_not_fit_is_named_by_its_line(tag, value):
    with pytest.raises(InputError, match=r"^file: line 2: the tag .* Remove it"):
        parse(f"a: 1\nb: {tag} {value}\n")


def chained(link, times):
    return "a0: &a0 {x: x}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(times)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: !!int ''", "line 1: the tag"),
        ("a: {{ cpus }}", "line 1: .* template"),
        ("a: *.example.com", "line 1, .* quotes"),
        ("a: &a [*a]", "line 1: an alias with no anchor"),
        ("<<: 1", "line 1: `<<` takes only mappings"),
        ("a: [" + "1," * 200_000 + "]", "over 10,000 names and values"),
        (json.dumps({"a": [{}] * 200_000}), "over 10,000 names and values"),
        ("---\n" * 200_000, "over 10,000 names and values"),
        (chained("[@, @]", 30), "over 10,000 names and values"),
        (
            f"a: &a {dict.fromkeys(range(1000), 0)}\nb: {{<<: [{'*a,' * 1000}]}}",
            "over 10,000 names and values",
        ),
        ("a: " + "x" * 100_000, "over 100,000 characters"),
        (f"a: &a {'x' * 1000}\nb: [{'*a,' * 1000}]", "over 100,000 characters"),
        ("".join(f"%TAG !{n}! x\n" for n in range(1000)) + "---\n", "over 50 %TAG lines"),
        ("[" * 900 + "]" * 900, "nested over 50 levels"),
        ("- " * 500_000, "nested over 50 levels"),
        ('{"a":' * 60 + "1" + "}" * 60, "nested over 50 levels"),
        (chained("[@]", 60), "nested over 50 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_built_or_borne_is_refused(text, words):
    with pytest.raises(InputError, match=f"^file: {words}"):
        parse(text)


def test_large_json_may_be_indented_with_tabs_too():
    document = {f"name{n}": ["é/" * 10, n, None] for n in range(1000)}
    assert parse(json.dumps(document, indent="\t")) == document


def test_comments_count_against_the_size_alone():
    assert parse("# one, two: [three]\n" * 50_000 + "a: 1\n") == {"a": 1}


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_kubeconfig_of_400_clusters_with_certificates_fits(dump):
    names = [f"arn:aws:eks:eu-west-1:111122223333:cluster/c{n}" for n in range(400)]
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": ["word"] * 8}
    cluster = {"server": "https://example.com", "certificate-authority-data": "A" * 1500}
    document = {
        "clusters": [{"name": name, "cluster": cluster} for name in names],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in names],
        "users": [{"name": name, "user": {"exec": plugin}} for name in names],
    }
    assert parse(dump(json.loads(json.dumps(document))), limits=LARGE) == document
