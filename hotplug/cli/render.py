"""Tables, lines and JSON. Every piece of text passes through `printable`, wherever it came from."""

from collections.abc import Collection, Iterable, Sequence

import click
import msgspec

from hotplug.model.text import printable


def say(text: object = "", *, fg: str | None = None, bold: bool | None = None, err: bool = False) -> None:
    click.secho(printable(text), fg=fg, bold=bold, err=err)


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
