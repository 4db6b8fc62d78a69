import pytest

from hotplug.model.documents import parse_document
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
