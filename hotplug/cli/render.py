"""Tables, lines and JSON. Every piece of text passes through `printable`, wherever it came from."""

from collections.abc import Collection, Iterable, Sequence

import click
import msgspec

from hotplug.model.hints import for_plugin, for_pod
from hotplug.model.text import printable

PLUGIN = "kubectl hotplug"
_HINTS = "hotplug.hints"


def adapt_hints(*, pod: str | None, node: str | None, context: str | None) -> None:
    """From here on, the commands that messages suggest are given as this user has to type them."""
    running = click.get_current_context()
    if running.find_root().info_name == PLUGIN:
        running.meta[_HINTS] = lambda text: for_plugin(text, node=node, context=context)
    else:
        running.meta[_HINTS] = lambda text: for_pod(text, pod)


def hinted(text: object) -> str:
    running = click.get_current_context(silent=True)
    return printable((running.meta if running else {}).get(_HINTS, str)(str(text)))


def say(text: object = "", *, fg: str | None = None, bold: bool | None = None, err: bool = False) -> None:
    click.secho(hinted(text), fg=fg, bold=bold, err=err)


def warn(warnings: Iterable[str]) -> None:
    for text in warnings:
        say(f"warning: {text}", fg="yellow", err=True)


def table(
    rows: Iterable[Sequence[object]],
    *,
    header: Sequence[str] = (),
    right: Collection[int] = (),
    indent: int = 0,
) -> None:
    """`right` lists the columns to align on the right."""
    cells = [[printable(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = ((str.rjust if i in right else str.ljust)(cell, widths[i]) for i, cell in enumerate(row))
        click.secho(" " * indent + "  ".join(padded).rstrip(), bold=True if header and not number else None)


def dump(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=2).decode())
