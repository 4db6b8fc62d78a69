"""`hotplug demo`: the whole story in ten seconds, with no cluster and no root."""

import contextlib
import itertools
import shutil
import signal
import sys
import textwrap
import time
from collections.abc import Iterator

import click

from hotplug.model.text import printable
from hotplug.sim import SimNode
from hotplug.sim.demo import NODE, Demo, Line

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COLOURS = {"good": "green", "bad": "yellow"}
_READING_SECONDS = 0.6
_MARGIN = 16


@click.command("demo")
def command() -> None:
    """Watch the real daemon resize a simulated node.

    It needs no cluster and no root, takes about ten seconds, and leaves nothing behind.
    """
    for ending in _ENDINGS:
        signal.signal(ending, _interrupt)
    click.secho("The node is simulated; the daemon and the planner are the real ones.", dim=True)
    steps = itertools.count(1)
    with SimNode(NODE) as node, contextlib.closing(Demo(node).play()) as story:
        for line in story:
            if line.kind in ("step", "verdict") and sys.stdout.isatty():
                time.sleep(_READING_SECONDS)
            click.echo(_render(line, steps))
    click.secho("`hotplug sim` keeps such a node running, to try the other commands on.", dim=True)


def _render(line: Line, steps: Iterator[int]) -> str:
    text = printable(line.text)
    if line.kind == "step":
        return click.style(f"\n{next(steps)}. {text}", bold=True)
    if line.kind == "verdict":
        return click.style(f"\n{text}", fg="green", bold=True)
    if line.kind == "quote":
        return f"   {text}".rstrip()
    width = max(40, min(shutil.get_terminal_size((100, 0)).columns, 100) - _MARGIN)
    rows = (click.style(row, fg=_COLOURS.get(line.kind)) for row in textwrap.wrap(text, width))
    return f"   {line.label}".ljust(_MARGIN) + f"\n{' ' * _MARGIN}".join(rows)


def _interrupt(number: int, _: object) -> None:
    for ending in _ENDINGS:  # A second Ctrl-C must not cut the clean-up short.
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)
