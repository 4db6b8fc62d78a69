"""Protobuf message classes from a table of fields.

Unlike protoc's output, these work with whichever protobuf release is installed. Fields that
the table leaves out are ignored on the wire.
"""

from collections.abc import Mapping
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Table = Mapping[str, Mapping[int, str]]

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "bytes": _Field.TYPE_BYTES,
    "enum": _Field.TYPE_INT32,  # The same on the wire.
    "int32": _Field.TYPE_INT32,
    "int64": _Field.TYPE_INT64,
    "string": _Field.TYPE_STRING,
    "uint32": _Field.TYPE_UINT32,
    "uint64": _Field.TYPE_UINT64,
}


def build_messages(package: str, table: Table) -> SimpleNamespace:
    """Return one proto3 class for each row, as an attribute named like the row.

    A row maps field numbers to "name type". The type is a scalar, `enum`, another row's name,
    `[]type` for a repeated field or `map` for strings to strings. With no type it is a string:

        build_messages("v1", {"Device": {1: "id", 2: "nodes []int64"}}).Device(id="a")
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    for name, fields in table.items():
        message = file.message_type.add(name=name)
        for number, text in fields.items():
            _add_field(message, package, number, text)
    pool = descriptor_pool.DescriptorPool()  # Private, so that it cannot clash with generated code.
    pool.AddSerializedFile(file.SerializeToString())
    return SimpleNamespace(
        **{
            name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
            for name in table
        }
    )


def _add_field(message: descriptor_pb2.DescriptorProto, package: str, number: int, text: str) -> None:
    name, _, kind = text.partition(" ")
    if kind == "map":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, package, 1, "key")
        _add_field(entry, package, 2, "value")
        kind = f"[]{message.name}.{entry.name}"
    label = _Field.LABEL_REPEATED if kind.startswith("[]") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    kind = kind.removeprefix("[]") or "string"
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        field.type = _Field.TYPE_MESSAGE
        field.type_name = f".{package}.{kind}"
