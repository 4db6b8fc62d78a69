"""Connections to the API server, with client-go's choice of proxy and its TCP keep-alive."""

import ipaddress
import os
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from urllib3.contrib.socks import SOCKSProxyManager

from hotplug.model.errors import InputError

_NEVER_PROXIED = ("localhost", "127.0.0.0/8", "::1")
_TCP = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 9}
_SOCKET_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    # macOS has no TCP_KEEPIDLE.
    *((socket.IPPROTO_TCP, getattr(socket, name), n) for name, n in _TCP.items() if hasattr(socket, name)),
]


@dataclass(frozen=True, kw_only=True, slots=True)
class Route:
    """A server, and how to reach it."""

    server: str
    tls: ssl.SSLContext | None
    server_name: str | None = None
    proxy: str = field(default="", repr=False)


def open_pool(found: Route, *, source: str) -> urllib3.PoolManager:
    # Connections are opened only as needed. The autoscaler needs one for each watch and each resize.
    options: dict[str, Any] = {"maxsize": 32, "socket_options": _SOCKET_OPTIONS}
    if found.tls:
        options |= {"ssl_context": found.tls, "server_hostname": found.server_name}
        if found.tls.verify_mode == ssl.CERT_NONE:
            options["cert_reqs"] = ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    proxy = found.proxy or environment_proxy(found.server)
    try:
        return _through(proxy, options) if proxy else urllib3.PoolManager(**options)
    except ValueError:  # its text would quote the proxy's password
        where = f"{source}: clusters.cluster.proxy-url" if found.proxy else _variable(found.server)
        raise InputError(
            f"{where}: not a proxy's URL. Write http://, https:// or socks5://HOST:PORT."
        ) from None


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    address, user, password = url.netloc.rpartition("@")[2], url.username or "", url.password or ""
    if url.scheme in ("socks5", "socks5h"):  # Go leaves the name to the proxy under either
        return SOCKSProxyManager(f"socks5h://{address}", unquote(user), unquote(password), **options)
    login = urllib3.make_headers(proxy_basic_auth=unquote(f"{user}:{password}") if user else None)
    return urllib3.ProxyManager(f"{url.scheme}://{address}", proxy_headers=login, **options)


def environment_proxy(server: str) -> str | None:
    url = urllib3.util.parse_url(server)
    host, port = (url.host or "").strip("[]"), url.port or (443 if url.scheme == "https" else 80)
    rules = [*_NEVER_PROXIED, *(rule.strip() for rule in _getenv("NO_PROXY").split(","))]
    return None if any(_covers(rule, host, port) for rule in rules) else _getenv(_variable(server)) or None


def _covers(rule: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    if rule.startswith((".", "*.")):  # only the names below it
        rule = rule.lstrip("*.")
        host = host.partition(".")[2]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return bool(proxy_bypass_environment(address, {"no": rule}))


def _variable(server: str) -> str:
    return f"{server.partition(':')[0].upper()}_PROXY"


def _getenv(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")
