"""The command line. Each command is the object `command` in a module of its own, loaded when it is run."""

import importlib
import os
import sys
from typing import Any

import click

from hotplug import __version__
from hotplug.model.errors import HotplugError

# The summaries stand here so that --help and completion import no command.
_SECTIONS = {
    "Look": {
        "capacity": "Show what a machine has, and what pods could use of it.",
        "plan": "Show what a run would change, or what a resize would.",
        "status": "Show a node's sizes, conditions and last errors.",
        "wait": "Wait until pods can use a given size.",
        "machines": "Show how far each node's machine can be resized, or prepare one.",
        "doctor": "Check that a hot-add would work here, and give the cures.",
    },
    "Act": {
        "run": "Follow the machine's size: as a daemon, or --once.",
        "accept": "Take the present size as normal, after an unplug.",
        "online": "Bring up CPUs and memory that arrived offline.",
        "resize": "Resize a node in its hypervisor, from anywhere.",
        "autoscale": "Grow nodes for waiting pods, and give idle capacity back.",
        "shrink": "Give CPUs or memory back without hurting pods.",
        "repair-state": "Fit the static managers' checkpoints to this machine.",
        "devices": "Offer hot-plugged devices and startup slots to pods.",
        "install": "Set up this node, or with --cluster the hold policy.",
        "uninstall": "Undo install.",
    },
    "Try": {
        "demo": "Watch a hot-add on a simulated node.",
        "sim": "Keep a simulated node running, to try any command on.",
    },
}
_SUMMARIES = {name: text for section in _SECTIONS.values() for name, text in section.items()}
_HIDDEN = ("restart-kubelet",)
# By its spelling alone, `dry-run` is nearest to the one command that it must never be taken for.
_MEANS_PLAN = ("dry", "diff", "preview", "what")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES and cmd_name not in _HIDDEN:
            if ctx.resilient_parsing:
                return None
            from hotplug.model.documents import nearest

            meant = "plan" if cmd_name.lower().startswith(_MEANS_PLAN) else cmd_name
            ctx.fail(f"No such command {cmd_name!r}. {nearest(meant, _SUMMARIES)}")
        module = importlib.import_module(f"hotplug.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _SUMMARIES))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HotplugError as error:
            from hotplug.cli.render import say

            say(f"error: {error}", err=True)
            ctx.exit(error.exit_code)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="hotplug %(version)s")
def cli() -> None:
    """Resize a running Kubernetes node without restarting its kubelet."""


def main(name: str = "hotplug") -> None:
    # gRPC reads these at import. Our only forks are followed by exec, and its own log lines are not JSON.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "false")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    _raise_pods_weight()
    cli(prog_name=name)


def _raise_pods_weight() -> None:
    """In the chart's pod. It comes before `run` is loaded, which on a busy node could take minutes."""
    pod, root = os.environ.get("HOTPLUG_POD"), os.environ.get("HOTPLUG_SYSROOT", "")
    if pod and os.path.isdir(root) and sys.argv[1:] == ["run"]:
        from hotplug.daemon.cpu_weight import keep_raised
        from hotplug.host.sysroot import Sysroot

        keep_raised(Sysroot(root), pod)


def kubectl_plugin() -> None:
    from hotplug.cli.render import PLUGIN

    main(PLUGIN)
