"""The installed daemon's own settings, and an account of what install or uninstall did."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from hotplug.cli.options import Invocation, common
from hotplug.cli.render import say
from hotplug.model.errors import InputError
from hotplug.model.settings import Settings
from hotplug.ops.install.units import Choices, given_choices, overlaid, running_choices, settings_for


def given(call: Invocation) -> Choices:
    return given_choices(call.sysroot, click.get_current_context().params, os.environ)


def as_installed(call: Invocation, top: Choices | None = None) -> Settings:
    """With the flags that the daemon runs with, under any given to this command."""
    if call.settings.pod:  # every command in the pod has the daemon's variables
        return call.settings
    try:
        return settings_for(call.sysroot, overlaid(running_choices(call.sysroot), top or given(call)))
    except InputError:
        if not call.lenient:
            raise
        return call.settings


def vital(function: Callable[..., None]) -> Callable[..., None]:
    """`common` with the daemon's settings, for a command that the start of a kubelet or a pod needs."""

    @functools.wraps(function)
    def wrapper(call: Invocation, **arguments: Any) -> None:
        function(replace(call, settings=as_installed(call)), **arguments)

    return common(wrapper, vital=True)


def refuse_in_pod(call: Invocation, what: str, cure: str) -> None:
    if call.settings.pod:
        raise InputError(f"{what} cannot work from the DaemonSet's pod. {cure}")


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
