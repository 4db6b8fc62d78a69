import os
import sys
from contextlib import closing

import click
from click.shell_completion import get_completion_class
from msgspec import structs

from hotplug.cli.doctor import print_verdict
from hotplug.cli.installed import Account, as_installed, given, refuse_in_pod, refuse_with_cluster
from hotplug.cli.options import Invocation, common
from hotplug.cli.render import dump, say
from hotplug.cli.wiring import Wiring
from hotplug.cluster.fence_rights import roles_text
from hotplug.devices.rules import RULES_FILE, load_rules
from hotplug.host.sysroot import Sysroot
from hotplug.model.text import counted
from hotplug.ops.doctor import Verdict, examine, verdict_of
from hotplug.ops.install import files, node, units
from hotplug.ops.install.cluster import install_cluster, policies_text, policy_verdict, version_to_apply


@click.command()
@click.option("--cluster", is_flag=True, help="Apply the policies and roles instead, as a cluster admin.")
@click.option("--dry-run", is_flag=True, help="Print the files, and change nothing.")
@click.option("--devices/--no-devices", default=None, help="Also run the device plugin.")
@click.option(
    "--repair-hook/--no-repair-hook",
    default=None,
    help="Run repair-state before each kubelet start. The default under a static manager.",
)
@click.option("--reset", is_flag=True, help="Forget the flags that an earlier install was given.")
@click.option("--executable", metavar="PATH", help="The hotplug for the units to run, if not this one.")
@click.option(
    "--api-version",
    type=click.Choice(["v1", "v1beta1", "v1alpha1"]),
    help="With --cluster --dry-run: print this version, and ask no cluster.",
)
@common
def command(
    call: Invocation,
    *,
    cluster: bool,
    dry_run: bool,
    devices: bool | None,
    repair_hook: bool | None,
    reset: bool,
    executable: str | None,
    api_version: str | None,
) -> None:
    """Write and start hotplug's unit, and say whether a hot-add will reach the scheduler.

    Safe to repeat, and to run before the node has joined. The flags and HOTPLUG_* variables that it is
    given go into the unit, and stay there until --reset.
    """
    refuse_in_pod(call, "install", "Use `helm upgrade`, or install the bundle on the host itself.")
    if api_version and not (cluster and dry_run):
        raise click.UsageError("--api-version goes with --cluster --dry-run.")
    if cluster:
        refuse_with_cluster(
            devices=devices, repair_hook=repair_hook, reset=reset or None, executable=executable
        )
        _install_cluster(call, dry_run=dry_run, version=api_version)
        return
    sysroot = call.sysroot
    choices = units.overlaid(units.Choices() if reset else units.earlier_choices(sysroot), given(call))
    switches = {"devices": devices, "repair_hook": repair_hook}
    choices = structs.replace(choices, **{name: on for name, on in switches.items() if on is not None})
    settings = units.settings_for(sysroot, choices)
    program = (os.path.abspath(executable),) if executable else units.own_command()
    plan = node.plan_installation(
        sysroot, settings, choices, command=program, completions=_completions(), rules_file=RULES_FILE
    )
    if dry_run:
        _print_files(sysroot, plan, json=call.json)
        return
    node.require_reachable(sysroot, settings, choices, program)
    if choices.devices:
        load_rules(sysroot)
    account = Account(quiet=call.json)
    account.notes += plan.notes
    node.install(sysroot, plan, did=account.did, note=account.note)
    with Wiring(sysroot, as_installed(call, units.Choices())) as wiring:
        _conclude(account, verdict_of(examine(wiring.context())), json=call.json)


def _completions() -> dict[str, str]:
    scripts = {}
    for shell in files.COMPLETIONS:
        if kind := get_completion_class(shell):
            # Not source(), which would run bash to ask for its version.
            script = kind(click.get_current_context().find_root().command, {}, "hotplug", "_HOTPLUG_COMPLETE")
            scripts[shell] = script.source_template % script.source_vars()
    return scripts


def _print_files(sysroot: Sysroot, plan: node.Installation, *, json: bool) -> None:
    differing = [file for file in plan.files if files.differs(sysroot, file)]
    count = len(differing) + len(plan.obsolete)
    if json:
        listed = [
            {
                "path": f.path,
                **({"link": f.link} if f.link else {"content": f.content}),
                "changed": f in differing,
            }
            for f in plan.files
        ]
        dump({"changed": bool(count), "files": listed, "remove": plan.obsolete, "notes": plan.notes})
        return
    for file in plan.files:
        say(f"### {file.path}" + (f" -> {file.link}" if file.link else ""), bold=True)
        click.echo(file.content)
    for text in (*(f"would remove {path}" for path in plan.obsolete), *(f"note: {n}" for n in plan.notes)):
        say(text, err=True)
    say(f"{counted(count, 'file')} would change." if count else "No file would change.", err=True)


def _install_cluster(call: Invocation, *, dry_run: bool, version: str | None) -> None:
    account, asked = Account(quiet=call.json or dry_run), version is None
    if version is None:
        with closing(Wiring(call.sysroot, call.settings).admin_api()) as api:
            version = version_to_apply(api)
            install_cluster(api, version, did=account.did, dry_run=dry_run)
            if not dry_run:
                verdict = policy_verdict(api)
                _conclude(account, verdict, json=call.json)
                sys.exit(0 if verdict.reaches_scheduler else 1)
    if call.json:
        texts = {"api_version": version, "manifest": policies_text(version), "roles": roles_text()}
        dump((account.as_json() if asked else {}) | texts)
        return
    click.echo(policies_text(version), nl=False)
    say(
        "note: the roles in manifests/fence-roles.yaml are left out. They must follow these policies.",
        err=True,
    )
    if asked:
        for text in [f"would have {action}" for action in account.actions] or ["Nothing would change."]:
            say(text, err=True)


def _conclude(account: Account, verdict: Verdict, *, json: bool) -> None:
    if json:
        dump(account.as_json() | {"verdict": verdict})
        return
    account.finish()
    say()
    print_verdict(verdict)
