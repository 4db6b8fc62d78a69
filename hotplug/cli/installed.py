"""The installed daemon's own settings, and an account of what install or uninstall did."""

import functools
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import click

from hotplug.cli.options import Invocation, common
from hotplug.cli.render import say
from hotplug.model.errors import InputError
from hotplug.ops.install.units import Choices, given_choices, overlaid, running_choices, settings_for
from hotplug.reconcile.edges import Edges


def given(call: Invocation) -> Choices:
    return given_choices(call.edges.sysroot, click.get_current_context().params, os.environ)


def as_installed(call: Invocation, top: Choices | None = None) -> closing[Edges]:
    """With the flags that the daemon runs with, under any given to this command."""
    sysroot = call.edges.sysroot
    choices = overlaid(running_choices(sysroot), top or given(call))
    try:
        return closing(Edges(sysroot, settings_for(sysroot, choices)))
    except InputError:
        if not call.lenient:
            raise
        return closing(Edges(sysroot, call.edges.settings))


def like_the_daemon(function: Callable[..., None], *, vital: bool = False) -> Callable[..., None]:
    """`common`, for a command that makes a pass: with other settings it would undo the daemon's work."""

    @functools.wraps(function)
    def wrapper(call: Invocation, **arguments: Any) -> None:
        with as_installed(call) as edges:
            function(replace(call, edges=edges), **arguments)

    return common(wrapper, vital=vital)


vital = functools.partial(like_the_daemon, vital=True)
"""For a command that the kubelet's start, or its pods', depends on."""


def refuse_with_cluster(**flags: object) -> None:
    for name, value in flags.items():
        if value is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} is for a node, so not with --cluster.")


class Account:
    """A table shows each step as it is made, so that a failure leaves no doubt about what was done."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self.actions: list[str] = []
        self.notes: list[str] = []

    def did(self, action: str) -> None:
        self.actions.append(action)
        if not self._quiet:
            say(action)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def as_json(self) -> dict[str, object]:
        return {"changed": bool(self.actions), "actions": self.actions, "notes": self.notes}

    def finish(self) -> None:
        if not self.actions:
            say("Nothing was changed.")
        for text in self.notes:
            say(f"note: {text}", fg="yellow")
