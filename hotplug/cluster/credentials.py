"""Turn a kubeconfig into a TLS context and headers. The kubernetes package knows the ways to log in."""

import base64
import logging
import os
import ssl
import tempfile
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader

from hotplug.cluster.plugin import run_plugin
from hotplug.host.sysroot import read_user_file
from hotplug.model.documents import parse_document
from hotplug.model.errors import InputError

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_PROVIDER_TIMEOUT = 30
_Stamp = tuple[int, int, int] | None

# The loader logs its failures, which may quote a secret, to the root logger.
logging.getLogger().addHandler(logging.NullHandler())


@dataclass(frozen=True, kw_only=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext | None
    server_name: str | None
    proxy: str | None = field(repr=False)
    authorization: str | None = field(repr=False)
    expires: float | None
    sources: tuple[tuple[str, _Stamp], ...] = ()

    @property
    def expired(self) -> bool:
        """Also once a file behind them is replaced, as when the kubelet rotates its certificate."""
        lapsed = self.expires is not None and time.time() > self.expires - 10
        return lapsed or any(_stamp(path) != stamp for path, stamp in self.sources)


def _stamp(path: str) -> _Stamp:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns, facts.st_size


def load_credentials(path: str, *, root: str = "") -> Credentials:
    """`root` is the sysroot in which the file's absolute paths lie."""
    stamp = _stamp(path)
    data = read_user_file(path, cure="Give a kubeconfig with --kubeconfig.")
    document = parse_document(data, source=path, strict=False)
    try:
        # OpenSSL reads keys only from files. The loader would leave its own lying about until exit.
        with tempfile.TemporaryDirectory(prefix="hotplug-") as scratch:
            return _load(document, path, root=root, scratch=scratch, stamp=stamp)
    except InputError:
        raise
    except Exception:  # the loader's own messages can quote the file
        cure = "Check its current-context, and that context's cluster and user."
        raise InputError(f"{path}: not a usable kubeconfig. {cure}") from None


def _section(document: dict[str, Any], kind: str, name: str | None) -> dict[str, Any]:
    return next((entry[kind] or {} for entry in document.get(f"{kind}s") or [] if entry["name"] == name), {})


def _load(document: dict[str, Any], path: str, *, root: str, scratch: str, stamp: _Stamp) -> Credentials:
    folder = os.path.dirname(os.path.abspath(path))
    context = _section(document, "context", document["current-context"])
    cluster, user = (_section(document, kind, context.get(kind)) for kind in ("cluster", "user"))
    if not str(cluster.get("server")).startswith(("http://", "https://")):
        raise InputError(f"{path}: clusters.cluster.server: missing or no URL. Write https://HOST:6443.")
    expires = None
    if plugin := user.pop("exec", None):
        given = run_plugin(plugin, cluster=cluster, kubeconfig=path)
        user.update(given.as_user())
        expires = given.expiration_timestamp.timestamp() if given.expiration_timestamp else None

    sources = [(path, stamp)]
    for entry, name in ((entry, name) for entry in (cluster, user) for name in _FILES):
        if data := entry.pop(f"{name}-data", None):
            entry[name] = f"{scratch}/{name}"
            with open(entry[name], "wb") as file:
                file.write(base64.b64decode(data))
        elif entry.get(name):
            entry[name] = root + entry[name] if os.path.isabs(entry[name]) else f"{folder}/{entry[name]}"
            if not os.access(entry[name], os.R_OK):
                raise InputError(f"{path}: {name}: cannot read {entry[name]}. Check it, and run as root.")
            sources.append((entry[name], _stamp(entry[name])))

    loader, found = KubeConfigLoader(document, config_base_path=folder), Configuration()
    _log_in(loader, found, path)
    authorization = next(iter(found.api_key.values()), None)
    expiry = getattr(loader, "expiry", None)
    return Credentials(
        server=found.host,
        tls=_tls(found, path) if found.host.startswith("https") else None,
        server_name=found.tls_server_name,
        proxy=cluster.get("proxy-url"),
        authorization=authorization and authorization.strip(),
        expires=expiry.timestamp() if expiry else expires,
        sources=tuple(sources),
    )


def _log_in(loader: Any, found: Any, path: str) -> None:
    """In a thread, as the loader gives an auth provider no deadline."""
    result: Future[None] = Future()

    def load() -> None:
        try:
            result.set_result(loader.load_and_set(found))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=load, daemon=True).start()
    try:
        result.result(_PROVIDER_TIMEOUT)
    except TimeoutError:
        raise InputError(
            f"{path}: users.user.auth-provider: no answer in {_PROVIDER_TIMEOUT} s. Try kubectl with it."
        ) from None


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
