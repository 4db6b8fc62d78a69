"""The flags that commands share."""

import functools
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from hotplug.cli.render import adapt_hints, warn
from hotplug.cli.sysroot import open_sysroot
from hotplug.host.clock import Clock
from hotplug.host.files import load_settings
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.process import KubeletFinder
from hotplug.model.errors import InputError
from hotplug.model.idset import IdSet
from hotplug.model.quantity import Amount, parse_memory
from hotplug.model.settings import Duration, Settings, environment_warnings
from hotplug.model.text import human_bytes

CHANGES_PENDING = 3
_LARGEST = 1 << 61
_SETTING_FLAGS = ("kubelet_config", "kubeconfig", "context", "node_name", "cri_endpoint")


@dataclass(frozen=True, slots=True)
class Invocation:
    sysroot: Sysroot
    settings: Settings
    json: bool
    config: str | None
    """The settings file, if one was named."""
    lenient: bool = False
    """Whether to go on without settings that cannot be read."""

    def kubelets(self) -> KubeletFinder:
        return KubeletFinder(self.sysroot, Clock(), main_file=self.settings.kubelet_config)


class _Parsed(click.types.StringParamType):
    def __init__(self, name: str, parse: Callable[[object], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _parse_memory(value: object) -> int:
    count, text = parse_memory(value), str(value).strip()
    if text.endswith(("M", "G", "T")):
        warn([f"{text} is {human_bytes(count)}. Hypervisors count as {text}i does."])
    return count


class _Size(click.types.StringParamType):
    """A number of CPUs or of bytes. With a sign it is relative, which only some commands take."""

    name = "size"

    def __init__(self, unsigned: "click.ParamType[Any]", *, relative: bool) -> None:
        self._unsigned, self._relative = unsigned, relative

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip()
        sign = {"+": 1, "-": -1}.get(text[:1])
        if sign and not self._relative:
            self.fail(
                f'"{text[:64]}" is a relative size. Give the total that the node is to have.', param, ctx
            )
        count: int = min(self._unsigned.convert(text[1:] if sign else text, param, ctx), _LARGEST)
        return Amount(count * (sign or 1), relative=bool(sign)) if self._relative else count


_BYTES, _COUNT = _Parsed("quantity", _parse_memory), click.IntRange(1, 65536)
MEMORY, MEMORY_AMOUNT = _Size(_BYTES, relative=False), _Size(_BYTES, relative=True)
CPUS, CPU_AMOUNT = _Size(_COUNT, relative=False), _Size(_COUNT, relative=True)
DURATION = _Parsed("duration", Duration.parse)
TIMEOUT = _Parsed("duration", functools.partial(Duration.parse, zero=True))
IDS = _Parsed("list", lambda value: IdSet.parse(str(value)))

_FILE = click.Path(readable=False)
_OPTIONS = (
    click.option("--config", type=_FILE, envvar="HOTPLUG_CONFIG", metavar="FILE", help="hotplug's settings."),
    click.option(
        "--sysroot",
        type=_FILE,
        envvar="HOTPLUG_SYSROOT",
        default="/",
        metavar="DIR",
        help="Where sys and proc are.",
    ),
    click.option("--kubelet-config", type=_FILE, metavar="FILE", help="The kubelet's configuration file."),
    click.option("--kubeconfig", type=_FILE, metavar="FILE", help="Credentials, if not the kubelet's."),
    click.option("--context", metavar="NAME", help="The kubeconfig's context, if not its current one."),
    click.option("--node-name", metavar="NAME", help="The Node, if not the kubelet's."),
    click.option("--cri-endpoint", metavar="SOCKET", help="The container runtime, if not the kubelet's."),
    click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format."),
)


def unwind_on_signals() -> None:
    """Have SIGTERM and SIGHUP end a command as Ctrl-C does, so that it leaves no fence or half a shrink."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup has its say
            signal.signal(number, signal.default_int_handler)


def takes_node(function: Callable[..., None]) -> Callable[..., None]:
    """For a command that works from afar: NODE is another way to give --node-name."""

    @functools.wraps(function)
    def wrapper(*, node: str | None, node_name: str | None, **arguments: Any) -> None:
        if node == "":  # an unset variable in a script must not come to mean this machine
            raise click.UsageError("NODE is empty. Give a Node's name, or leave it out.")
        if node and node_name and node != node_name:
            raise click.UsageError("NODE and --node-name name different Nodes. Give only one of them.")
        click.get_current_context().params["node_name"] = node or node_name
        function(node_name=node or node_name, **arguments)

    return click.argument("node", required=False)(wrapper)


def common(function: Callable[..., None], *, vital: bool = False) -> Callable[..., None]:
    """Add the shared flags, and pass an Invocation as the first argument.

    A `vital` command, like one given --force, is not stopped by a slip in the settings.
    """

    @functools.wraps(function)
    def wrapper(*, config: str | None, sysroot: str, output: str, **arguments: Any) -> None:
        root = open_sysroot(sysroot)
        flags = {name: arguments.pop(name) for name in _SETTING_FLAGS}
        lenient = vital or bool(arguments.get("force"))
        warn(environment_warnings(os.environ))
        try:
            settings = load_settings(root, path=config, environment=os.environ, flags=flags)
        except InputError as error:
            if not lenient:
                raise
            warn([f"{error} Going on with the default settings."])
            settings = load_settings(root, path=os.devnull, environment={}, flags=flags)
        adapt_hints(pod=settings.pod, node=settings.node_name, context=settings.context)
        function(Invocation(root, settings, output == "json", config, lenient), **arguments)

    decorated: Callable[..., None] = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
