"""Turn a kubeconfig's cluster and user into a TLS context and headers."""

import base64
import os
import ssl
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import urllib3

from hotplug.cluster import oidc
from hotplug.cluster.kubeconfig import Entry, read_context, service_account, unusable
from hotplug.cluster.plugin import run_plugin
from hotplug.cluster.transport import Route
from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.model.errors import InputError

_Stamp = tuple[int, int, int] | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Credentials(Route):
    authorization: str | None = field(repr=False)
    impersonation: tuple[tuple[str, str], ...]
    expires: float | None
    sysroot: Sysroot
    sources: tuple[tuple[str, _Stamp], ...]

    @property
    def expired(self) -> bool:
        """Also once a file behind them is replaced, as when the kubelet rotates its certificate."""
        lapsed = self.expires is not None and time.time() > self.expires - 10
        return lapsed or any(_stamp(self.sysroot, path) != stamp for path, stamp in self.sources)


def _stamp(sysroot: Sysroot, path: str) -> _Stamp:
    try:
        facts = os.stat(sysroot.follow(path))
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns, facts.st_size


def load_credentials(
    paths: Sequence[str], *, context: str | None, root: str, rotated_certificate: str | None
) -> Credentials:
    # Each stamp is taken before its file is read, so that a change between the two is seen.
    sysroot, rotated = Sysroot(root or "/"), rotated_certificate and root + rotated_certificate
    stamps = {path: _stamp(sysroot, path) for path in (*paths, rotated) if path}
    try:
        cluster, user = read_context(paths, context) if paths else service_account()
        if rotated and stamps[rotated]:
            # The kubelet then ignores its kubeconfig's user, whose certificate may have expired long ago.
            user = Entry(user.path, dict.fromkeys(("client-certificate", "client-key"), rotated_certificate))
        # OpenSSL reads keys only from files.
        with tempfile.TemporaryDirectory(prefix="hotplug-") as scratch:
            return _load(cluster, user, sysroot=sysroot, scratch=scratch, stamps=stamps)
    except InputError:
        raise
    except Exception:  # its text could quote the file
        raise unusable(os.pathsep.join(paths)) from None


def _load(
    cluster: Entry, user: Entry, *, sysroot: Sysroot, scratch: str, stamps: dict[str, _Stamp]
) -> Credentials:
    def locate(entry: Entry, name: str) -> str | None:
        if data := entry.fields.get(f"{name}-data"):
            with open(f"{scratch}/{name}", "wb") as file:
                file.write(base64.b64decode(data))
            return file.name
        if not (given := str(entry.fields.get(name) or "")):
            return None
        folder = os.path.dirname(os.path.abspath(entry.path))
        path = sysroot.root + given if os.path.isabs(given) else f"{folder}/{given}"
        if not os.access(sysroot.follow(path), os.R_OK):
            raise InputError(f"{entry.path}: {name}: cannot read {path}. Check it, and run as root.")
        stamps[path] = _stamp(sysroot, path)
        return sysroot.follow(path)

    server = str(cluster.fields.get("server")).rstrip("/")
    if not server.startswith(("http://", "https://")) or not urllib3.util.parse_url(server).host:
        raise InputError(
            f"{cluster.path}: clusters.cluster.server: missing or no URL. Write https://HOST:6443."
        )
    authorization, expiry = _log_in(user, cluster, token_file=locate(user, "tokenFile"))
    tls = None
    if server.startswith("https"):
        # Not create_default_context: from Python 3.13 it refuses the CAs of many older clusters.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority, certificate = locate(cluster, "certificate-authority"), locate(user, "client-certificate")
        key = locate(user, "client-key")
        try:
            if cluster.fields.get("insecure-skip-tls-verify"):
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            elif authority:
                tls.load_verify_locations(authority)
            else:
                tls.load_default_certs()
            if certificate:
                tls.load_cert_chain(certificate, key, password=b"")
        except OSError:
            source = " or ".join(dict.fromkeys((user.path, cluster.path)))
            raise InputError(
                f"{source}: a certificate or key is not valid PEM, or they do not match. Renew it."
            ) from None
    return Credentials(
        server=server,
        tls=tls,
        server_name=cluster.fields.get("tls-server-name"),
        proxy=str(cluster.fields.get("proxy-url") or ""),
        authorization=authorization,
        impersonation=tuple((name, str(value)) for name, value in _impersonation(user.fields) if value),
        expires=expiry.timestamp() if expiry else None,
        sysroot=sysroot,
        sources=tuple(stamps.items()),
    )


def _log_in(user: Entry, cluster: Entry, *, token_file: str | None) -> tuple[str | None, datetime | None]:
    """The Authorization header, and when it expires. A plugin's certificate is added to `user`."""
    fields, expiry = user.fields, None
    provider = (fields.get("auth-provider") or {}).get("name")
    if provider == "oidc":
        return oidc.log_in(user)
    if provider == "gcp":
        from hotplug.cluster import gcp  # its library would add a third to the daemon's memory

        if (given := gcp.log_in(user))[0]:
            return given
    if plugin := fields.get("exec"):
        credential = run_plugin(plugin, cluster=cluster.fields, kubeconfig=user.path)
        fields.update(credential.as_user())
        expiry = credential.expiration_timestamp
    token = read_user_file(token_file, cure="Check tokenFile.").decode() if token_file else ""
    if token := token.strip() or str(fields.get("token") or "").strip():
        return f"Bearer {token}", expiry
    basic = f"{fields['username']}:{fields.get('password', '')}" if fields.get("username") else None
    return urllib3.make_headers(basic_auth=basic).get("authorization"), expiry


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "Impersonate-User", user.get("as")
    yield "Impersonate-Uid", user.get("as-uid")
    for group in user.get("as-groups") or []:
        yield "Impersonate-Group", group
    for name, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            yield f"Impersonate-Extra-{quote(name, safe='')}", value
