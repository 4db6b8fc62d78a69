"""Find the udev rule, if any, that brings new CPUs or memory online on this machine."""

import fnmatch
import re
from collections.abc import Iterator

from hotplug.host.sysroot import Sysroot

_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc")  # a later one masks an earlier
_TOKEN = re.compile(r'([A-Z_]+)(?:\{([^}]*)\})?\s*(==|!=|\+=|:=|=)\s*"((?:[^"\\]|\\.)*)"')
_Token = tuple[str, str, str, str]


def onlining_rule(sysroot: Sysroot, subsystem: str) -> str | None:
    """The rule's file. This follows subsystems, actions, GOTO and DMI tests, and no other condition."""
    folders = (f"{folder}/udev/rules.d" for folder in _FOLDERS)
    files = {name: f"{folder}/{name}" for folder in folders for name in sysroot.names(folder)}
    for name in sorted(fnmatch.filter(files, "*.rules")):
        text = sysroot.read_optional(files[name]) or ""
        if "online" in text and any(_onlines(rule) for rule in _reached(sysroot, text, subsystem)):
            return files[name]
    return None


def _reached(sysroot: Sysroot, text: str, subsystem: str) -> Iterator[list[_Token]]:
    label = None
    for line in text.replace("\\\n", "").splitlines():
        rule: list[_Token] = [] if line.lstrip().startswith("#") else _TOKEN.findall(line)
        values = {key: value for key, _, _, value in rule}
        if label:
            label = None if values.get("LABEL") == label else label
            continue
        answers = [_holds(sysroot, token, subsystem) for token in rule if token[2] in ("==", "!=")]
        if False not in answers:
            yield rule
            label = values.get("GOTO") if all(answers) else None


def _holds(sysroot: Sysroot, token: _Token, subsystem: str) -> bool | None:
    """None if only udev could tell."""
    key, attribute, operator, patterns = token
    value = {"SUBSYSTEM": subsystem, "ACTION": "add", "KERNEL": f"{subsystem}1"}.get(key)
    if key == "DEVPATH":
        value = f"/devices/system/{subsystem}/{subsystem}1"
    elif attribute.startswith("[dmi/id]"):
        value = sysroot.read_optional(f"/sys/class/dmi/id/{attribute.removeprefix('[dmi/id]')}") or ""
    if value is None:
        return None
    return any(fnmatch.fnmatchcase(value, pattern) for pattern in patterns.split("|")) == (operator == "==")


def _onlines(rule: list[_Token]) -> bool:
    return any(
        (key, operator) == ("ATTR", "=")
        and (
            (attribute, value) == ("online", "1")
            or (attribute == "state" and value.startswith(("online", "$")))
        )
        for key, attribute, operator, value in rule
    )
