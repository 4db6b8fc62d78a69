"""A kubeconfig's OIDC `auth-provider`, as kubectl treats it.

The issuer's discovery document says where the refresh token and the client secret go, so the issuer is
always verified. Many issuers accept a refresh token only once, so the new one is saved for kubectl and for
the next run. No error quotes a token or the issuer's own words.
"""

import base64
import fcntl
import os
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote_plus, urlencode

import msgspec
import urllib3
import yaml

from hotplug.cluster.kubeconfig import Entry, read_kubeconfig
from hotplug.cluster.transport import Route, open_pool
from hotplug.host.sysroot import replace_file
from hotplug.model.errors import HotplugError, InputError

T = TypeVar("T")
_TIMEOUT = 10
_CLOCK_SKEW = 10
_LOG_IN = "Log in again."


class _Claims(msgspec.Struct):
    exp: float | None = None


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str | None = None
    refresh_token: str | None = None


class _LoginError(Exception):
    """What went wrong, and the cure."""


def log_in(user: Entry) -> tuple[str, datetime | None]:
    """The Authorization header, and when it expires."""
    token = (user.fields["auth-provider"].get("config") or {}).get("id-token") or ""
    if _has_expired(token):
        try:
            with _alone(user.path):
                token = _renew(user)
        except _LoginError as error:
            raise InputError(f"{user.path}: users.user.auth-provider: {error}") from None
    return f"Bearer {token}", _expiry(token)


def _expiry(token: str) -> datetime | None:
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims)
        return None if claims.exp is None else datetime.fromtimestamp(claims.exp, UTC)
    except (ValueError, IndexError, OverflowError):
        return datetime.fromtimestamp(0, UTC)


def _has_expired(token: str) -> bool:
    expiry = _expiry(token)
    return expiry is not None and expiry.timestamp() < time.time() + _CLOCK_SKEW


@contextmanager
def _alone(path: str) -> Iterator[None]:
    """An issuer may end the login if a token is spent twice. The file is replaced, so lock its folder."""
    with ExitStack() as stack:
        with suppress(OSError):
            folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _read_config(user: Entry) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file as it is now, and the provider's settings within it."""
    document = read_kubeconfig(user.path)
    entry = next(each for each in document["users"] if each["name"] == user.name)
    return document, entry["user"]["auth-provider"].get("config") or {}


def _renew(user: Entry) -> str:
    _, config = _read_config(user)
    if not _has_expired(config.get("id-token") or ""):  # another process has just renewed it
        return str(config["id-token"])
    for name in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(name):
            raise _LoginError(f"there is no valid id-token, and no {name} to get one with. {_LOG_IN}")
    tokens = _refresh(config)
    given = {"id-token": tokens.id_token, "refresh-token": tokens.refresh_token}
    try:
        _save(user, {name: token for name, token in given.items() if token})
    except (HotplugError, OSError):
        if tokens.refresh_token and tokens.refresh_token != config["refresh-token"]:
            raise _LoginError(
                "the issuer has replaced the refresh-token, and the new one cannot be saved. "
                "Make this file and its folder writable, and log in again."
            ) from None
    if not tokens.id_token:
        raise _LoginError("the issuer gave no id-token. Log in again, with the scope openid.")
    return tokens.id_token


def _refresh(config: Mapping[str, Any]) -> _Tokens:
    tls, issuer = _trust(config), str(config["idp-issuer-url"]).removesuffix("/")
    found = _ask("GET", f"{issuer}/.well-known/openid-configuration", tls)
    endpoint = _read(found, _Discovery, cure="Check idp-issuer-url.").token_endpoint
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client = {"client_id": str(config["client-id"]), "client_secret": str(config.get("client-secret") or "")}
    form = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    basic = urllib3.make_headers(basic_auth=":".join(map(quote_plus, client.values())))
    answer = _ask("POST", endpoint, tls, headers=form | basic, body=urlencode(grant))
    if answer.status in (400, 401):  # some issuers take the client's name only in the form
        named = {name: value for name, value in client.items() if value}
        answer = _ask("POST", endpoint, tls, headers=form, body=urlencode(grant | named))
    return _read(answer, _Tokens, cure=_LOG_IN)


def _trust(config: Mapping[str, Any]) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if data := config.get("idp-certificate-authority-data"):
            tls.load_verify_locations(cadata=base64.b64decode(data).decode())
        elif path := config.get("idp-certificate-authority"):
            tls.load_verify_locations(path)
        else:
            tls.load_default_certs()
    except (OSError, ValueError):
        raise _LoginError("idp-certificate-authority is not a readable PEM certificate. Check it.") from None
    return tls


def _ask(method: str, url: str, tls: ssl.SSLContext, **request: Any) -> urllib3.BaseHTTPResponse:
    if not url.startswith("https://"):
        raise _LoginError("the issuer or its token endpoint is not https. Check idp-issuer-url.")
    try:
        with open_pool(Route(server=url, tls=tls), source="") as pool:
            return pool.urlopen(method, url, redirect=False, retries=False, timeout=_TIMEOUT, **request)
    except urllib3.exceptions.SSLError:
        raise _LoginError(
            "the issuer's certificate is not trusted. Name its CA in idp-certificate-authority."
        ) from None
    except (urllib3.exceptions.HTTPError, OSError):
        raise _LoginError("cannot reach the issuer. Check idp-issuer-url.") from None


def _read(answer: urllib3.BaseHTTPResponse, model: type[T], *, cure: str) -> T:
    if answer.status != 200:
        raise _LoginError(f"the issuer answered {answer.status}. {cure}")
    try:
        return msgspec.json.decode(answer.data, type=model)
    except ValueError:
        raise _LoginError("the issuer's answer is not OpenID Connect. Check idp-issuer-url.") from None


def _save(user: Entry, tokens: Mapping[str, str]) -> None:
    document, config = _read_config(user)
    config.update(tokens)
    path = os.path.realpath(user.path)
    before = os.stat(path)
    replace_file(path, yaml.safe_dump(document, sort_keys=False).encode(), mode=before.st_mode & 0o777)
    with suppress(PermissionError):  # under sudo, the file must stay its owner's
        os.chown(path, before.st_uid, before.st_gid)
