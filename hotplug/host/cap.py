"""The file by which another agent caps what the node advertises."""

import os
from typing import Annotated, Literal

import msgspec

from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.model.documents import convert, parse_document
from hotplug.model.errors import InputError
from hotplug.model.settings import Bytes, decode_unit
from hotplug.model.state import Ceiling


class _CapFile(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    cpus: Annotated[int, msgspec.Meta(gt=0, le=1 << 20)] | None = None
    memory: Bytes | None = None


def read_cap(sysroot: Sysroot, name: str) -> Ceiling | None:
    """None if there is no file. Raises InputError for one that is half-written or senseless."""
    path = sysroot.path(name)
    if not os.path.lexists(sysroot.link_path(name)):
        return None
    data = read_user_file(path, cure="Write the cap as a plain file, or remove it.")
    # `cpus: 16` cut short is a valid `cpus: 1`; only the missing line end gives it away.
    if not data.rstrip(b" \t\0").endswith((b"\n", b"\r", b"}")):
        raise InputError(f"{path}: empty or cut short. End it with a newline, and write it by renaming.")
    document = parse_document(data, source=path)
    cap = convert(document, _CapFile, source=path, hook=decode_unit)
    for name, value in document.items():
        if value is None:  # a script's variable was unset, which must not lift the cap
            raise InputError(f"{path}: {name}: has no value. Give one, or remove the line.")
    if cap.cpus is None and cap.memory is None:
        raise InputError(f"{path}: caps nothing. Give cpus or memory, or remove the file.")
    return Ceiling(cpus=cap.cpus, memory=cap.memory and min(int(cap.memory), 1 << 61))
