"""A service's command line, read from its unit files: systemd need not be running, nor the service."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hotplug.host.sysroot import Sysroot
from hotplug.model.errors import InputError

_SEARCH = (  # the first that has a name wins
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*["]"""
_ASSIGNMENT = re.compile(rf"^[ \t]*({_NAME})[ \t]*=[ \t]*({_QUOTED})?((?:[^\\\n]|\\.)*)", re.M | re.S)


@dataclass(frozen=True, kw_only=True, slots=True)
class Service:
    command: tuple[str, ...]
    """ExecStart, with its variables expanded."""
    before: tuple[str, ...]
    """Each ExecStartPre, as written."""
    environment: Mapping[str, str]
    cwd: str


def read_service(sysroot: Sysroot, unit: str) -> Service | None:
    """None if there is no such unit, or it is masked."""
    settings: dict[str, list[str]] = {}
    for text in _texts(sysroot, unit):
        for name, value in _service_lines(text):
            settings[name] = [*settings.get(name, []), value] if value else []
    if not settings.get("ExecStart"):
        return None
    try:
        pairs = (
            word.partition("=") for line in settings.get("Environment", []) for word in shlex.split(line)
        )
        environment = {name: value for name, _, value in pairs}
        for pattern in settings.get("EnvironmentFile", []):
            environment |= _environment_files(sysroot, pattern.removeprefix("-"))
        command = expand(shlex.split(settings["ExecStart"][-1].lstrip("-@:+!")), environment)
    except ValueError:
        raise InputError(f"{unit}: a quote is not closed. See `systemctl cat {unit}`.") from None
    cwd = (settings.get("WorkingDirectory") or ["/"])[-1].removeprefix("-")
    return Service(
        command=command,
        before=tuple(settings.get("ExecStartPre", [])),
        environment=environment,
        cwd=cwd if cwd.startswith("/") else "/",
    )


def is_enabled(sysroot: Sysroot, unit: str) -> bool:
    folder = "/etc/systemd/system"
    return any(unit in sysroot.names(f"{folder}/{n}") for n in sysroot.names(folder) if n.endswith(".wants"))


def expand(words: list[str], environment: Mapping[str, str]) -> tuple[str, ...]:
    """`$NAME` alone is split into words; `${NAME}` stays inside its own."""
    command: list[str] = []
    for word in words:
        if re.fullmatch(rf"\${_NAME}", word):
            command += shlex.split(environment.get(word[1:], ""))
        else:
            command.append(re.sub(rf"\$\$|\$\{{({_NAME})\}}", lambda m: _value(m[1], environment), word))
    return tuple(command)


def _value(name: str | None, environment: Mapping[str, str]) -> str:
    return environment.get(name, "") if name else "$"


def _read(sysroot: Sysroot, name: str) -> str | None:
    return "" if sysroot.resolve(name) == os.devnull else sysroot.read_optional(name)


def _texts(sysroot: Sysroot, unit: str) -> Iterator[str]:
    found = (_read(sysroot, f"{folder}/{unit}") for folder in _SEARCH)
    if main := next((text for text in found if text is not None), None):
        yield main
        folders = [f"{folder}/{unit}.d" for folder in reversed(_SEARCH)]
        drop_ins = {name: folder for folder in folders for name in sysroot.names(folder)}
        for name in sorted(fnmatch.filter(drop_ins, "*.conf")):
            yield _read(sysroot, f"{drop_ins[name]}/{name}") or ""


def _service_lines(text: str) -> Iterator[tuple[str, str]]:
    lines = (line.strip() for line in text.splitlines())
    joined = "\n".join(line for line in lines if not line.startswith(("#", ";"))) + "\n"
    section = ""
    for line in joined.replace("\\\n", " ").splitlines():
        if line.startswith("["):
            section = line
        elif section == "[Service]" and "=" in line:
            name, _, value = line.partition("=")
            yield name.strip(), value.strip().replace("%%", "%")


def _environment_files(sysroot: Sysroot, pattern: str) -> dict[str, str]:
    folder, wanted = os.path.split(pattern)
    values = {}
    for name in sorted(fnmatch.filter(sysroot.names(folder), wanted)):
        for variable, quoted, bare in _ASSIGNMENT.findall(_read(sysroot, f"{folder}/{name}") or ""):
            opening = "".join(shlex.split(quoted.replace("\\\n", "")))
            values[variable] = opening + re.sub(r"\\(.)", r"\1", bare.replace("\\\n", "")).rstrip()
    return values
