"""hypervisors.yaml."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec

from hotplug.model.documents import convert, nearest, parse_document
from hotplug.model.errors import InputError
from hotplug.model.settings import Text

DEFAULT_PATH = "~/.config/hotplug/hypervisors.yaml"
_MOST_OVERCOMMIT = 10
_Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Text
    driver: str
    only: Text | None = None
    """A shell pattern for the names of the machines that may be touched."""

    def secret(self) -> str:
        """The token or password, read anew each time. It is empty where the entry names none."""
        return ""


class CommandEntry(Entry, frozen=True, kw_only=True):
    command: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]
    directory: Text = "."
    """Where the program runs, so that relative paths among its arguments start there."""


class HostEntry(Entry, frozen=True, kw_only=True):
    """An entry whose driver can tell the memory of a machine's host."""

    overcommit: bool | float = False
    """How many times its memory a host may promise. False is once, and true is any number of times."""
    check_free_memory: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.overcommit <= _MOST_OVERCOMMIT:
            raise ValueError(
                f"overcommit: give true, false, or a ratio such as 1.5, up to {_MOST_OVERCOMMIT}"
            )


class LibvirtEntry(HostEntry, frozen=True, kw_only=True):
    uri: Text

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            password = urlsplit(self.uri).password
        except ValueError:
            raise ValueError("uri: not a URI. Write it like qemu+ssh://kvm1/system") from None
        if password:
            raise ValueError("uri: it holds a password. Use an SSH key, or libvirt's auth.conf")


class HttpsEntry(HostEntry, frozen=True, kw_only=True):
    host: Text
    user: Text
    ca_file: Text | None = None
    verify_tls: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.host) & set("/@ ") or self.host.count(":") == 1:
            raise ValueError("host: give only a name or an address. The port has its own field")
        if self.ca_file and not self.verify_tls:
            raise ValueError("ca_file: it has no effect with `verify_tls: false`. Remove one of the two")


class ProxmoxEntry(HttpsEntry, frozen=True, kw_only=True):
    port: _Port = 8006
    token_name: Text
    token_file: Text | None = None
    token_env: Text | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if "!" in self.token_name + self.user:
            raise ValueError("token_name: of USER@REALM!NAME, give only NAME here, and the rest as user")
        if bool(self.token_file) == bool(self.token_env):
            raise ValueError("name the token's secret with one of token_file and token_env")

    def secret(self) -> str:
        # Proxmox writes a whole token as USER!NAME=SECRET.
        return _secret("token", self.token_file, self.token_env).rpartition("=")[2].strip()


class VsphereEntry(HttpsEntry, frozen=True, kw_only=True):
    port: _Port = 443
    password_file: Text | None = None
    password_env: Text | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.password_file) == bool(self.password_env):
            raise ValueError("name the password with one of password_file and password_env")

    def secret(self) -> str:
        return _secret("password", self.password_file, self.password_env)


_DRIVERS: dict[str, type[Entry]] = {
    "libvirt": LibvirtEntry,
    "proxmox": ProxmoxEntry,
    "vsphere": VsphereEntry,
    "command": CommandEntry,
}


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    hypervisors: list[dict[str, Any]] | None = None


def parse_hypervisors(data: bytes, *, source: str) -> list[Entry]:
    """Relative paths in the file start from its folder."""
    listed = convert(parse_document(data, source=source), _File, source=source).hypervisors
    if not listed:
        raise InputError(f"{source}: hypervisors: none is listed. Add one, with its name and driver.")
    entries: dict[str, Entry] = {}
    for index, fields in enumerate(listed):
        place = f"{source}: hypervisors[{index}]"
        entry = _entry(fields, place, folder=os.path.dirname(os.path.abspath(source)))
        if entry.name in entries:
            raise InputError(f'{place}: name: "{entry.name}" is used twice. Give each a name of its own.')
        entries[entry.name] = entry
    return list(entries.values())


def _entry(fields: dict[str, Any], place: str, *, folder: str) -> Entry:
    driver = str(fields.get("driver") or "")
    if driver not in _DRIVERS:
        problem = f'"{driver}" is not a choice' if driver else "it is missing"
        raise InputError(f"{place}: driver: {problem}. {nearest(driver, _DRIVERS)}")
    for name in {"password", "token", "token_value"} & fields.keys():
        kind = name.partition("_")[0]
        raise InputError(f"{place}: {name}: no secret belongs in this file. Use {kind}_file or {kind}_env.")
    if fields.get("only", "*") is None:  # a pattern that was forgotten must not allow every machine
        raise InputError(f"{place}: only: expected text.")
    for name, value in fields.items():
        if name.endswith("_file") and value and isinstance(value, str):
            fields[name] = os.path.join(folder, os.path.expanduser(value))
        elif name == "name" and type(value) is int:
            fields[name] = str(value)
    entry = convert(fields, _DRIVERS[driver], source=place)
    if isinstance(entry, CommandEntry):
        program, *arguments = entry.command
        if "/" in program:
            program = os.path.join(folder, os.path.expanduser(program))
        directory = os.path.join(folder, os.path.expanduser(entry.directory))
        return msgspec.structs.replace(entry, command=(program, *arguments), directory=directory)
    return entry


def _secret(kind: str, path: str | None, variable: str | None) -> str:
    """No message quotes the path or the variable, where a slip may have put the secret itself."""
    field = f"{kind}_file" if path else f"{kind}_env"
    try:
        text = Path(path).read_text("utf-8-sig") if path else os.environ.get(variable or "", "")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "Not UTF-8 text"
        raise InputError(f"{field}: {cause}. Name a file that holds only the {kind}.") from None
    if not (text := text.strip("\r\n")) or not text.isprintable():
        raise InputError(f"{field}: what it names is empty, or not one line. Put only the {kind} there.")
    return text
