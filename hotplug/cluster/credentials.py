"""Turn a kubeconfig into a TLS context and headers. The kubernetes package knows the ways to log in."""

import logging
import os
import ssl
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader

from hotplug.host.sysroot import read_user_file
from hotplug.model.documents import parse_document
from hotplug.model.errors import InputError

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_PLUGIN_TIMEOUT = 30

# The loader logs a failed credential plugin's output, which may be a secret, to the root logger.
logging.getLogger().addHandler(logging.NullHandler())


@dataclass(frozen=True, kw_only=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext | None
    server_name: str | None
    proxy: str | None = field(repr=False)
    authorization: str | None = field(repr=False)
    expires: float | None

    @property
    def expired(self) -> bool:
        return self.expires is not None and time.time() > self.expires - 10


def load_credentials(path: str, *, root: str = "") -> Credentials:
    """`root` is the sysroot in which the file's absolute paths lie."""
    data = read_user_file(path, cure="Give a kubeconfig with --kubeconfig.")
    document = parse_document(data, source=path, strict=False)
    result: Future[Credentials] = Future()

    def load() -> None:
        try:
            result.set_result(_load(document, path, root))
        except InputError as error:
            result.set_exception(error)
        except Exception:  # the loader's own messages can quote the file
            cure = "Check its current-context, and that context's cluster and user."
            result.set_exception(InputError(f"{path}: not a usable kubeconfig. {cure}"))

    # In a thread, as the loader gives a credential plugin no deadline.
    threading.Thread(target=load, daemon=True).start()
    try:
        return result.result(_PLUGIN_TIMEOUT)
    except TimeoutError:
        raise InputError(
            f"{path}: users.user.exec: no answer in {_PLUGIN_TIMEOUT} s. Run it by hand."
        ) from None


def _section(document: dict[str, Any], kind: str, name: str | None) -> dict[str, Any]:
    return next((entry[kind] or {} for entry in document.get(f"{kind}s") or [] if entry["name"] == name), {})


def _load(document: dict[str, Any], path: str, root: str) -> Credentials:
    folder = os.path.dirname(os.path.abspath(path))
    context = _section(document, "context", document["current-context"])
    cluster, user = (_section(document, kind, context.get(kind)) for kind in ("cluster", "user"))
    for entry in (cluster, user):
        for name in _FILES:
            if entry.get(name) and f"{name}-data" not in entry:
                entry[name] = root + entry[name] if os.path.isabs(entry[name]) else f"{folder}/{entry[name]}"
                if not os.access(entry[name], os.R_OK):
                    raise InputError(f"{path}: {name}: cannot read {entry[name]}. Check it, and run as root.")
    if not str(cluster.get("server")).startswith(("http://", "https://")):
        raise InputError(f"{path}: clusters.cluster.server: missing or no URL. Write https://HOST:6443.")

    loader, found = KubeConfigLoader(document, config_base_path=folder), Configuration()
    loader.load_and_set(found)
    authorization = next(iter(found.api_key.values()), None)
    if "exec" in user and not (authorization or found.cert_file):
        raise InputError(
            f"{path}: users.user.exec: the plugin gave no credential. Run it by hand to see why."
        )
    expiry = getattr(loader, "expiry", None)
    return Credentials(
        server=found.host,
        tls=_tls(found, path) if found.host.startswith("https") else None,
        server_name=found.tls_server_name,
        proxy=cluster.get("proxy-url"),
        authorization=authorization and authorization.strip(),
        expires=expiry.timestamp() if expiry else None,
    )


def _tls(found: Any, path: str) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses the CAs of many older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not found.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif found.ssl_ca_cert:
            tls.load_verify_locations(found.ssl_ca_cert)
        else:
            tls.load_default_certs()
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file, password=b"")
    except OSError:
        raise InputError(
            f"{path}: a certificate or key is not valid PEM, or they do not match. Renew it."
        ) from None
    return tls
