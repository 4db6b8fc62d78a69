"""What an operator can set. Every field has a `HOTPLUG_*` twin; docs/reference/settings.md describes them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec

from hotplug.model.documents import convert, nearest
from hotplug.model.quantity import MIB, parse_memory

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_SWITCH = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT|PORT_\d+_(TCP|UDP|SCTP)(_.+)?)")


class Duration(float):
    """Seconds, written `90`, `90s`, `500ms` or `1h30m`."""

    @classmethod
    def parse(cls, value: object, *, zero: bool = False) -> "Duration":
        text = re.sub(r"\s", "", str(value))
        number = r"[0-9]{1,9}(?:\.[0-9]+)?"
        if re.fullmatch(number, text):
            text += "s"
        if not re.fullmatch(rf"(?:{number}(?:ms|s|m|h)){{1,9}}", text):
            raise ValueError(f'"{value}" is not a duration. Write it like 500ms, 30s or 5m.')
        seconds = sum(float(n) * _UNITS[unit] for n, unit in re.findall(rf"({number})(ms|s|m|h)", text))
        if seconds > 365 * 86400 or not (seconds or zero):
            least = "" if zero else "more than zero and "
            raise ValueError(f'"{value}" is out of range. Give {least}at most a year.')
        return cls(seconds)


class Bytes(int):
    """An amount of memory, written as a Kubernetes quantity."""


def decode_unit(kind: type, value: object) -> Any:
    return Duration.parse(value) if kind is Duration else Bytes(parse_memory(value))


Text = Annotated[str, msgspec.Meta(min_length=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1] = 1

    kubelet_config: Text | None = None
    kubeconfig: Text | None = None
    context: Text | None = None
    node_name: Text | None = None
    cri_endpoint: Text | None = None
    pod: Text | None = None
    """NAMESPACE/NAME of the DaemonSet's pod that this runs in. The chart sets it."""
    witness: Text | None = None
    """Where that pod has its Downward API volume. The chart sets it."""

    update_oom_scores: bool = True
    update_swap_limits: bool = True
    runtime_handlers: tuple[str, ...] = ("runc", "crun", "nvidia")

    online_cpus: bool = False
    online_memory: bool = False
    memory_zone: Literal["online", "online_movable", "online_kernel"] = "online"

    fence: bool | str = True
    """True for the taint, or `cordon`."""
    fence_timeout: Duration = Duration(60)

    on_unplug: Literal["report", "cordon", "evict"] = "report"
    balloon: Literal["follow", "ignore"] = "follow"
    balloon_settle: Duration = Duration(30)
    balloon_hysteresis: Bytes = Bytes(64 * MIB)
    cap_file: Text = "/etc/hotplug/cap.yaml"

    restart_kubelet: bool = False
    restart_control_plane: bool = False
    restart_settle: Duration = Duration(30)
    restart_interval: Duration = Duration(600)

    metrics_address: str = "127.0.0.1:9953"
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    debounce: Duration = Duration(0.05)
    check_interval: Duration = Duration(1)
    sweep_interval: Duration = Duration(10)
    retry_min: Duration = Duration(0.5)
    retry_max: Duration = Duration(15)
    api_timeout: Duration = Duration(10)
    watch_timeout: Duration = Duration(60)
    cri_timeout: Duration = Duration(10)
    pending_after: Duration = Duration(15)
    verdict_interval: Duration = Duration(25)

    @property
    def tick(self) -> float:
        """The unit of the times that no setting names. It is a second, unless checks are more frequent."""
        return min(self.check_interval, 1)

    def __post_init__(self) -> None:
        if self.metrics_address:
            split_address(self.metrics_address)
        if self.fence not in (True, False, "cordon"):
            raise ValueError("fence: not a choice. Write true for the taint, cordon, or false")
        if not self.cap_file.startswith("/"):
            raise ValueError("cap_file: give an absolute path")
        if self.pod and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", self.pod):
            raise ValueError("pod: not NAMESPACE/NAME. Leave it to the chart")


def split_address(address: str) -> tuple[str, int]:
    """An empty host stands for every interface."""
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError(f'metrics_address: "{address}" is not HOST:PORT. Write 127.0.0.1:9953, or off')
    return match[1] or match[2], int(match[3])


def merge_settings(
    *, document: Mapping[str, Any], source: str, environment: Mapping[str, str], flags: Mapping[str, object]
) -> Settings:
    """The file, then the environment, then flags. Each is checked alone, so an error names its origin."""
    layers = [(source, dict(document))]
    for variable, text in environment.items():
        if (name := _setting_name(variable)) in Settings.__struct_fields__:
            layers.append((f"environment: {variable}", {name: text}))
    layers.append(("command line", {name: value for name, value in flags.items() if value is not None}))

    merged: dict[str, object] = {}
    for origin, values in layers:
        tidied = {name: _tidy(name, value) for name, value in values.items()}
        given = {n: v for n, v in tidied.items() if v is not None or n not in Settings.__struct_fields__}
        convert(given, Settings, source=origin, hook=decode_unit)
        merged |= given
    return convert(merged, Settings, source=source, hook=decode_unit)


def environment_warnings(environment: Iterable[str]) -> Iterator[str]:
    """About the HOTPLUG_* variables that set nothing."""
    known = ("config", "sysroot", *Settings.__struct_fields__)
    unknown = sorted(each for each in environment if _setting_name(each) not in ("", *known))
    # Kubernetes sets seven or more for each Service whose name begins with hotplug.
    links = list(filter(_SERVICE_LINK.fullmatch, unknown))
    for variable in unknown:
        if variable not in links:
            cure = nearest(variable, (f"HOTPLUG_{name.upper()}" for name in known))
            yield f"environment: {variable}: no such setting, so it is ignored. {cure}"
    if links:
        cure = "If a Service is the source, set enableServiceLinks: false on the pod."
        yield f"environment: {', '.join(links)}: no such setting, so it is ignored. {cure}"


def _setting_name(variable: str) -> str:
    return variable.removeprefix("HOTPLUG_").lower() if variable.startswith("HOTPLUG_") else ""


def _tidy(name: str, value: object) -> object:
    """Take the spellings that a shell variable or a quoted YAML value forces on people."""
    default = getattr(Settings(), name, None) if name in Settings.__struct_fields__ else None
    switch = _SWITCH.get(str(value).strip().lower())
    if name == "metrics_address" and switch is False:
        return ""
    if name == "fence" and str(value).strip() in ("0", "1"):
        return str(value).strip() == "1"
    if name == "balloon" and switch is not None:
        return "follow" if switch else "ignore"
    if name in ("node_name", "context") and type(value) is int:
        return str(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if isinstance(default, bool):
        return text if switch is None else switch
    if isinstance(default, tuple):
        return [item.strip() for item in text.split(",") if item.strip()]
    return text
