"""Which cluster and user a list of kubeconfig files names, by kubectl's rules."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hotplug.host.sysroot import read_user_file
from hotplug.model.documents import LARGE, parse_document
from hotplug.model.errors import InputError

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True, slots=True)
class Entry:
    """A context, cluster or user. Its relative paths start from the file that defines it."""

    path: str
    fields: dict[str, Any] = field(repr=False)
    name: str = ""


def read_kubeconfig(path: str) -> dict[str, Any]:
    data = read_user_file(path, cure="Give a kubeconfig with --kubeconfig.")
    return parse_document(data, source=path, strict=False, limits=LARGE)


def read_context(paths: Sequence[str], context: str | None) -> tuple[Entry, Entry]:
    """The cluster and the user. The first file to set current-context, or to define a name, wins."""
    documents = {path: read_kubeconfig(path) for path in paths}

    def find(kind: str, name: str | None) -> Entry | None:
        for path, document in documents.items():
            for entry in document.get(f"{kind}s") or []:
                if entry["name"] == name:
                    return Entry(path, dict(entry[kind] or {}), entry["name"])
        return None

    source = os.pathsep.join(paths)
    name = context or next(filter(None, (each.get("current-context") for each in documents.values())), None)
    if not (chosen := find("context", name)):
        if context:
            raise InputError(f'{source}: no context "{context}". `kubectl config get-contexts` lists them.')
        raise unusable(source)
    cluster, user = (find(kind, chosen.fields.get(kind)) or Entry(source, {}) for kind in ("cluster", "user"))
    return cluster, user


def service_account() -> tuple[Entry, Entry]:
    """The cluster and the user that Kubernetes gives every pod."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{name}") for name in ("HOST", "PORT"))
    if not (host and port):
        raise InputError("this is no pod, so it has no service account. Give a kubeconfig with --kubeconfig.")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return (
        Entry(SERVICE_ACCOUNT, {"server": server, "certificate-authority": f"{SERVICE_ACCOUNT}/ca.crt"}),
        Entry(SERVICE_ACCOUNT, {"tokenFile": f"{SERVICE_ACCOUNT}/token"}),
    )


def user_kubeconfigs() -> list[str]:
    """The files that kubectl would read. If none that KUBECONFIG lists exists, the first, for the error."""
    listed = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    return list(filter(os.path.exists, listed or [os.path.expanduser("~/.kube/config")])) or listed[:1]


def admin_kubeconfigs(given: str | None) -> list[str]:
    """For `Api`, by kubectl's rules. In a pod with no kubeconfig it is empty: the service account."""
    paths = [given] if given else user_kubeconfigs()
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(f"{SERVICE_ACCOUNT}/token")
    if not (paths or in_pod):
        raise InputError("this needs a cluster admin's kubeconfig. Give it with --kubeconfig or KUBECONFIG.")
    return paths


def unusable(source: str) -> InputError:
    cure = "Check its current-context, and that context's cluster and user."
    return InputError(f"{source}: not a usable kubeconfig. {cure}")
