"""Exec credential plugins. Nothing that one prints reaches an error or a log: it may be a secret."""

import base64
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from hotplug.model.errors import InputError

TIMEOUT = 30.0
_TIMEOUT_AT_A_TERMINAL = 300.0  # someone may be logging in
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data")


class Credential(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    def as_user(self) -> dict[str, str]:
        """As a kubeconfig would spell it."""
        pems = {"certificate": self.client_certificate_data, "key": self.client_key_data}
        fields = {
            f"client-{name}-data": base64.b64encode(pem.encode()).decode() for name, pem in pems.items()
        }
        return {name: value for name, value in (fields | {"token": self.token}).items() if value}


class _Answer(msgspec.Struct):
    status: Credential


def run_plugin(plugin: Mapping[str, Any], *, cluster: Mapping[str, Any], kubeconfig: str) -> Credential:
    def fault(what: str, cure: str = "Run it by hand to see why.") -> InputError:
        return InputError(f"{kubeconfig}: users.user.exec: {what}. {cure}")

    program = plugin["command"]
    if os.sep in program:
        program = os.path.join(os.path.dirname(os.path.abspath(kubeconfig)), program)
    interactive = plugin.get("interactiveMode") != "Never" and all(
        stream and stream.isatty() for stream in (sys.stdin, sys.stderr)
    )
    timeout = _TIMEOUT_AT_A_TERMINAL if interactive else TIMEOUT
    try:
        process = subprocess.Popen(
            [program, *map(str, plugin.get("args") or [])],
            env=_environment(plugin, cluster, interactive=interactive),
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.DEVNULL,
            start_new_session=not interactive,
        )
    except OSError as error:
        raise fault(
            f"cannot run {program}: {error.strerror}", "Install it, or give its whole path."
        ) from None
    with process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)
            raise fault(f"no answer in {timeout:g} s") from None
    if process.returncode:
        raise fault(f"the plugin exited with {process.returncode}")
    try:
        found = msgspec.json.decode(output, type=_Answer).status
    except ValueError:
        found = Credential()
    if not (found.token or (found.client_certificate_data and found.client_key_data)):
        raise fault("the plugin gave no credential")
    return found


def _environment(
    plugin: Mapping[str, Any], cluster: Mapping[str, Any], *, interactive: bool
) -> dict[str, str]:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {name: cluster[name] for name in (*_CLUSTER_FIELDS, "proxy-url") if name in cluster}
        for each in cluster.get("extensions") or []:
            if each["name"] == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = each["extension"]
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    given = {each["name"]: str(each["value"]) for each in plugin.get("env") or []}
    return {**os.environ, **given, "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()}
