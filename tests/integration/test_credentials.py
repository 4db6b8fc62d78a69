"""Logging in to a real TLS server on loopback, which answers with the name that it was shown."""

import base64
import json
import os
import select
import shlex
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import psutil
import pytest
import yaml

from hotplug.cluster import plugin
from hotplug.cluster.api import Api
from hotplug.cluster.kubeconfig import admin_kubeconfigs
from hotplug.cluster.transport import environment_proxy
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.config import load_config
from hotplug.model.errors import HotplugError
from hotplug.model.kubelet import Kubelet
from hotplug.model.settings import Settings
from hotplug.reconcile.connections import ClusterConnection
from tests.integration.operating import program
from tests.integration.rig import hotplug

SECRET = "s3cr3t-t0ken"
VERSION = "client.authentication.k8s.io/v1"


LOOPBACK_BY_NAME = {"host": "127.1", "tls_server_name": "127.0.0.1"}
"""The resolver takes this for loopback, but the rule that loopback is never proxied does not."""


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    for name in ("ca", "stranger", "server", "old", "new"):
        signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE" * (
            name not in ("ca", "stranger")
        )
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name} "
            f"-keyout {name}.key -out {name}.crt -addext subjectAltName=IP:127.0.0.1 {signed}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        pair = (folder / f"{name}.crt").read_text() + (folder / f"{name}.key").read_text()
        (folder / f"{name}.pem").write_text(pair)
    return folder


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.headers = self.headers
        certificate, header = self.connection.getpeercert(), self.headers.get("Authorization", "")
        name = certificate["subject"][0][0][1] if certificate else header.removeprefix("Bearer ")
        refused = not name or name in self.server.revoked
        body = json.dumps({"message": f"{header} is not valid"}) if refused else name
        self.send_response(401 if refused else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(pki):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.pem")
    tls.load_verify_locations(pki / "ca.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.revoked = set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def connect(server, pki, tmp_path):
    def connect(user, ca="ca", host="127.0.0.1", **more):
        cluster = {
            "server": f"https://{host}:{server.server_port}",
            "certificate-authority-data": encoded(pki / f"{ca}.crt"),
            **{name.replace("_", "-"): value for name, value in more.items()},
        }
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(document))
        return closing(Api(str(tmp_path / "kubeconfig")))

    return connect


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def whoami(api):
    return api.request("GET", "/").decode()


def exec_user(folder, script, **more):
    program(folder / "login", f"#!/bin/sh\n{script}\n")
    return {"exec": {"apiVersion": VERSION, "command": "./login", "interactiveMode": "Never", **more}}


def answer(**status):
    credential = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
    return f"printf %s {shlex.quote(json.dumps(credential))}"


def test_a_rotated_certificate_is_used_from_the_next_request(connect, pki, tmp_path):
    current = tmp_path / "kubelet-client-current.pem"
    current.symlink_to(pki / "old.pem")
    with connect({"client-certificate": str(current), "client-key": str(current)}) as api:
        assert whoami(api) == "old"
        (tmp_path / "next").symlink_to(pki / "new.pem")
        (tmp_path / "next").rename(current)
        assert whoami(api) == "new"


def test_a_replaced_token_file_or_kubeconfig_is_read_again(connect, tmp_path):
    (tmp_path / "token").write_text("first\n")
    with connect({"tokenFile": "token"}) as api:
        assert whoami(api) == "first"
        (tmp_path / "token").write_text("the-second\n")
        assert whoami(api) == "the-second"
        connect({"token": "third"})
        assert whoami(api) == "third"


@pytest.mark.parametrize(("expiry", "runs"), [("2999-01-01T00:00:00Z", "1"), ("2001-01-01T00:00:00Z", "3")])
def test_a_plugins_token_is_kept_until_it_expires_or_is_refused(connect, server, tmp_path, expiry, runs):
    count = f"echo >>{tmp_path}/runs; n=$(wc -l <{tmp_path}/runs)"
    script = f"{count}; {answer(token='@', expirationTimestamp=expiry)} | sed s/@/$n/"
    with connect(exec_user(tmp_path, script)) as api:
        assert [whoami(api) for _ in range(3)][-1] == runs
        server.revoked.add(runs)
        assert whoami(api) == str(int(runs) + 1)


def test_a_plugin_gets_its_arguments_variables_and_cluster(connect, server, tmp_path):
    script = f'echo "$KUBERNETES_EXEC_INFO" >{tmp_path}/info; {answer(token="@")} | sed s/@/$1-$REGION/'
    more = {"args": ["me"], "env": [{"name": "REGION", "value": "north"}], "provideClusterInfo": True}
    with connect(exec_user(tmp_path, script, **more)) as api:
        assert whoami(api) == "me-north"
    info = json.loads((tmp_path / "info").read_text())
    assert (info["apiVersion"], info["spec"]["interactive"]) == (VERSION, False)
    assert info["spec"]["cluster"]["server"] == f"https://127.0.0.1:{server.server_port}"


@pytest.mark.parametrize("source", ["kubeconfig", "plugin"])
def test_a_key_given_as_data_works_and_is_left_in_no_file(connect, pki, tmp_path, monkeypatch, source):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    certificate, key = pki / "new.crt", pki / "new.key"
    user = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    if source == "plugin":
        script = answer(clientCertificateData=certificate.read_text(), clientKeyData=key.read_text())
        user = exec_user(tmp_path, script)
    with connect(user) as api:
        assert whoami(api) == "new"
        assert list((tmp_path / "tmp").iterdir()) == []


def test_a_plugin_that_hangs_is_ended_with_its_children(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(plugin, "TIMEOUT", 1)
    user = exec_user(tmp_path, f"sleep 600 & echo $! >{tmp_path}/pid; wait")
    with connect(user) as api, pytest.raises(HotplugError, match="no answer in 1 s"):
        whoami(api)
    try:
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        while child.status() != psutil.STATUS_ZOMBIE:  # the test's timeout ends this if it lives on
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass


FAILURES = {
    "exited with 3": lambda folder: exec_user(folder, f"echo {SECRET}; echo {SECRET} >&2; exit 3"),
    "gave no credential": lambda folder: exec_user(folder, f"echo '{{\"token\": {SECRET}'"),
    "the plugin gave no": lambda folder: exec_user(folder, answer(clientKeyData=SECRET)),
    "cannot run": lambda folder: exec_user(folder, "", command="./absent", args=[SECRET]),
    "not valid PEM": lambda folder: exec_user(
        folder, answer(clientCertificateData="x", clientKeyData=SECRET)
    ),
    "401": lambda folder: {"token": SECRET},
    "malformed": lambda folder: {"token": f"{SECRET}\nmore"},
    "not a usable kubeconfig": lambda folder: {"exec": SECRET},
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_names_its_cause_and_no_secret(connect, server, tmp_path, capfd, caplog, cause):
    server.revoked.add(SECRET)
    with connect(FAILURES[cause](tmp_path)) as api, pytest.raises(HotplugError, match=cause) as caught:
        whoami(api)
    assert "kubeconfig" in str(caught.value)
    assert SECRET not in "".join(
        [*traceback.format_exception(caught.value), *capfd.readouterr(), caplog.text]
    )


def test_a_server_that_the_kubeconfig_does_not_trust_is_refused(connect):
    with connect({"token": SECRET}, ca="stranger") as api, pytest.raises(HotplugError, match="CERTIFICATE"):
        whoami(api)


@pytest.mark.parametrize(
    ("setting", "flags", "folder", "name"),
    [
        ("true", [], "var/lib/kubelet/pki", "new"),
        ("false", ["--rotate-certificates", "--cert-dir", "certs"], "work/certs", "new"),
        ("true", ["--rotate-certificates=false"], "var/lib/kubelet/pki", "old"),
        ("false", [], "var/lib/kubelet/pki", "old"),
    ],
)
def test_an_embedded_certificate_gives_way_to_the_one_that_the_kubelet_rotates(
    connect, pki, tmp_path, setting, flags, folder, name
):
    connect(
        {"client-certificate-data": encoded(pki / "old.crt"), "client-key-data": encoded(pki / "old.key")}
    )
    (tmp_path / "config.yaml").write_text(f"rotateCertificates: {setting}")
    sysroot = Sysroot(tmp_path)
    config = load_config(sysroot, ["--config=/config.yaml", "--kubeconfig=/kubeconfig", *flags], cwd="/work")
    with closing(ClusterConnection(sysroot, Settings(node_name="n"), None, Api)) as connection:
        api = connection(Kubelet(config=config)).api
        assert whoami(api) == "old"
        (tmp_path / folder).mkdir(parents=True)
        current = tmp_path / folder / "kubelet-client-current.pem"
        for issued, expected in (("new", name), ("old", "old")):
            # As the kubelet does it: a new file, and a link to it by the host's absolute path.
            (tmp_path / folder / f"{issued}.pem").write_bytes((pki / f"{issued}.pem").read_bytes())
            current.unlink(missing_ok=True)
            current.symlink_to(f"/{folder}/{issued}.pem")
            assert whoami(api) == expected


def test_a_token_file_outranks_a_token(connect, tmp_path):
    (tmp_path / "token").write_text("fresh")
    with connect({"token": "stale", "tokenFile": "token"}) as api:
        assert whoami(api) == "fresh"


def test_a_password_and_an_auth_provider_log_in(connect):
    with connect({"username": "Aladdin", "password": "open sesame"}) as api:
        assert whoami(api) == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # RFC 7617's example
    with connect({"auth-provider": {"name": "oidc", "config": {"id-token": "e30.e30.c2ln"}}}) as api:
        assert whoami(api) == "e30.e30.c2ln"
    with connect({"auth-provider": {"name": "gcp", "config": {"access-token": "cached"}}}) as api:
        assert whoami(api) == "cached"


def test_the_daemon_does_not_load_the_kubernetes_package(rig):
    code = "import sys, hotplug.cli as c; c.cli(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", code, "run", "--once", "--sysroot", rig.node.sysroot]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "hotplug.cluster.api" in loaded
    assert "kubernetes" not in loaded


def test_a_user_is_impersonated(connect, server):
    user = {"as": "jane", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": {"a.io/b": ["x", "y"]}}
    with connect({"token": "admin"} | user) as api:
        assert whoami(api) == "admin"
    assert [header for header in server.headers.items() if header[0].startswith("Impersonate")] == [
        ("Impersonate-User", "jane"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "dev"),
        ("Impersonate-Group", "ops"),
        ("Impersonate-Extra-a.io%2Fb", "x"),
        ("Impersonate-Extra-a.io%2Fb", "y"),
    ]


@pytest.fixture
def files(connect, tmp_path):
    """An empty file, one that chooses a context, and one with the cluster and a rival user."""
    connect({"token": "shadowed"})
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    (tmp_path / "one/token").write_text("mine")
    (tmp_path / "one/config").write_text(
        "current-context: first\n"
        "contexts:\n"
        "- {name: first, context: {cluster: k, user: u}}\n"
        "- {name: b, context: {cluster: k, user: b}}\n"
        "users: [{name: u, user: {tokenFile: token}}, {name: b, user: {token: other}}]"
    )
    (tmp_path / "two/config").write_text("")
    return [str(tmp_path / name) for name in ("two/config", "one/config", "kubeconfig")]


@pytest.mark.parametrize(("context", "name"), [(None, "mine"), ("b", "other"), ("c", "mine")])
def test_the_first_of_several_files_to_define_a_name_wins(files, context, name):
    with closing(Api(files, context=context)) as api:
        assert whoami(api) == name


def test_an_unknown_context_is_named(files):
    with pytest.raises(HotplugError, match='no context "prod"'):
        whoami(Api(files, context="prod"))


def test_a_command_merges_the_files_of_kubeconfig(rig, tmp_path):
    whole = yaml.safe_load(rig.node.admin_kubeconfig.read_text())
    (tmp_path / "a").write_text(yaml.safe_dump({"current-context": whole.pop("current-context")}))
    (tmp_path / "b").write_text(yaml.safe_dump(whole | {"current-context": "elsewhere"}))
    listed = f"{tmp_path}/absent:{tmp_path}/a::{tmp_path}/b"
    assert "sim" in hotplug("status", "--all-nodes", env={"KUBECONFIG": listed}).stdout


def test_a_command_in_a_pod_with_no_kubeconfig_falls_back_on_the_service_account(tmp_path, monkeypatch):
    monkeypatch.setattr("hotplug.cluster.kubeconfig.SERVICE_ACCOUNT", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    with pytest.raises(HotplugError, match="needs a cluster admin's kubeconfig"):
        admin_kubeconfigs(None)
    (tmp_path / "token").write_text("secret")
    assert admin_kubeconfigs(None) == []


def test_a_pod_uses_its_service_account(server, pki, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(HotplugError, match="no service account"):
        whoami(Api([], root=str(tmp_path)))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    folder = tmp_path / "var/run/secrets/kubernetes.io/serviceaccount"
    folder.mkdir(parents=True)
    shutil.copy(pki / "ca.crt", folder)
    with closing(Api([], root=str(tmp_path))) as api:
        for token in ("first", "the-second"):
            (folder / "token").write_text(token)
            assert whoami(api) == token


class Proxy(socketserver.StreamRequestHandler):
    """Speaks CONNECT and SOCKS5, notes each host and login, and leads only to the test's server."""

    def handle(self):
        host, login = self.socks() if self.rfile.peek(1)[0] == 5 else self.tunnel()
        self.server.seen.append((host, login))
        with socket.create_connection(self.server.target) as upstream, suppress(ConnectionError):
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def tunnel(self):
        request, *lines = iter(lambda: self.rfile.readline().decode().strip(), "")
        login = "".join(line.split()[-1] for line in lines if line.lower().startswith("proxy-authorization"))
        self.wfile.write(b"HTTP/1.1 %s\r\n\r\n" % self.server.answer)
        return request.split()[1].rpartition(":")[0], base64.b64decode(login).decode()

    def socks(self):
        def counted(skip):
            return self.rfile.read(self.rfile.read(skip + 1)[-1]).decode()

        login = ""
        if "\2" in counted(1):
            self.wfile.write(b"\5\2")
            login = f"{counted(1)}:{counted(0)}"
            self.wfile.write(b"\1\0")
        else:
            self.wfile.write(b"\5\0")
        assert self.rfile.read(4)[3] == 3, "the proxy is to resolve the name"
        host = counted(0)
        self.rfile.read(2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return host, login


@pytest.fixture
def proxy(server):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.daemon_threads, proxy.target, proxy.seen, proxy.answer = (
            True,
            server.server_address,
            [],
            b"200 OK",
        )
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.mark.parametrize(
    ("prefix", "login"),
    [
        ("http://", ""),
        ("http://me:p%40ss@", "me:p@ss"),
        ("socks5://", ""),
        ("socks5://me:p%40ss@", "me:p@ss"),
    ],
)
def test_a_kubeconfigs_proxy_is_used_whatever_no_proxy_says(connect, proxy, monkeypatch, prefix, login):
    monkeypatch.setenv("NO_PROXY", "*")
    with connect(
        {"token": "me"}, host="localhost", tls_server_name="127.0.0.1", proxy_url=prefix + proxy.address
    ) as api:
        assert whoami(api) == "me"
    assert proxy.seen == [("localhost", login)]


@pytest.mark.parametrize(("no_proxy", "seen"), [("", [("127.1", "")]), ("example.com, 127.1", [])])
def test_the_environments_proxy_is_used(connect, proxy, monkeypatch, no_proxy, seen):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with connect({"token": "me"}, **LOOPBACK_BY_NAME) as api:
        assert whoami(api) == "me"
    assert proxy.seen == seen


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.com", "", True),
        ("http://api.example.com", "", False),
        ("https://localhost:6443", "", False),
        ("https://127.0.0.2:6443", "", False),
        ("https://[::1]:6443", "", False),
        ("https://api.example.com", "other.org,*", False),
        ("https://api.example.com", "EXAMPLE.com", False),
        ("https://api.example.com", "ample.com", True),
        ("https://api.example.com", ".example.com", False),
        ("https://a.b.example.com", "*.example.com", False),
        ("https://example.com", ".example.com", True),
        ("https://example.com", "example.com:443", False),
        ("https://example.com:6443", "example.com:443", True),
        ("https://192.0.2.7:6443", "192.0.2.0/24", False),
        ("https://192.0.2.7:6443", "192.0.2.128/25,2001:db8::/32", True),
        ("https://192.0.2.7:6443", "192.0.2.7:6443", False),
        ("https://[2001:db8::1]:6443", "2001:db8::/32", False),
        ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
    ],
)
def test_no_proxy_has_gos_meaning(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "chosen")
    monkeypatch.setenv("ALL_PROXY", "ignored")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert environment_proxy(server) == ("chosen" if proxied else None)


@pytest.mark.parametrize(
    ("scheme", "cause"), [("http", "through its proxy.*407"), ("ftp", "proxy-url: not a")]
)
def test_a_proxys_failure_names_its_cause_and_no_password(connect, proxy, scheme, cause):
    proxy.answer = b"407 Proxy Authentication Required"
    url = f"{scheme}://me:{SECRET}@{proxy.address}"
    with connect({"token": "me"}, proxy_url=url) as api, pytest.raises(HotplugError, match=cause) as caught:
        whoami(api)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("scheme", [None, "http", "socks5"])
def test_a_connection_has_client_gos_keep_alive(connect, proxy, scheme):
    route = {"proxy_url": scheme and f"{scheme}://{proxy.address}"}
    with connect({"token": "me"}, **LOOPBACK_BY_NAME, **route) as api, api.open("GET", "/") as response:
        option = response.connection.sock.getsockopt
        assert option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert option(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30


def jwt(lifetime):
    claims = json.dumps({"exp": int(time.time()) + lifetime}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


class Issuer(BaseHTTPRequestHandler):
    """As Dex does, it accepts each refresh token once."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.reply(200, {"token_endpoint": self.server.endpoint})

    def do_POST(self):
        issuer, form = self.server, parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        issuer.asked.append(self.path)
        if issuer.public:
            known = form.get("client_id") == ["cli"] and "client_secret" not in form
        else:
            known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'cli:a%2Bb').decode()}"
        if not known or form["refresh_token"] != [issuer.valid] or form["grant_type"] != ["refresh_token"]:
            return self.reply(400, {"error": f"{form} is not valid"})
        tokens = {"id_token": issuer.id_token}
        if issuer.rotates:
            tokens["refresh_token"] = issuer.valid = issuer.valid + "+"
        return self.reply(200, tokens)

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer(pki):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        issuer.socket = tls.wrap_socket(issuer.socket, server_side=True)
        issuer.url = f"https://127.0.0.1:{issuer.server_port}"
        issuer.endpoint, issuer.asked, issuer.valid = f"{issuer.url}/token", [], SECRET
        issuer.id_token, issuer.rotates, issuer.public = jwt(3600), True, False
        threading.Thread(target=issuer.serve_forever, args=[0.01], daemon=True).start()
        yield issuer
        issuer.shutdown()


@pytest.fixture
def oidc_user(issuer, pki):
    def user(changes=None):
        config = {
            "idp-issuer-url": f"{issuer.url}/",
            "idp-certificate-authority": str(pki / "ca.crt"),
            "client-id": "cli",
            "client-secret": "a+b",
            "id-token": jwt(-60),
            "refresh-token": SECRET,
        } | (changes or {})
        return {"auth-provider": {"name": "oidc", "config": {k: v for k, v in config.items() if v}}}

    return user


def test_an_issuer_with_no_named_ca_must_be_in_the_systems_trust_store(
    connect, issuer, oidc_user, pki, monkeypatch
):
    with connect(oidc_user({"idp-certificate-authority": None})) as api:
        with pytest.raises(HotplugError, match=r"certificate is not trusted\. Name its CA"):
            whoami(api)
        assert issuer.asked == []
        monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
        assert whoami(api) == issuer.id_token


def test_a_rotated_refresh_token_is_saved_and_nothing_else_changes(connect, issuer, oidc_user, pki, tmp_path):
    trust = {"idp-certificate-authority": None, "idp-certificate-authority-data": encoded(pki / "ca.crt")}
    with connect(oidc_user(trust)) as api:
        link, real = tmp_path / "kubeconfig", tmp_path / "real"
        link.rename(real)
        link.symlink_to(real)
        real.chmod(0o640)
        expected = yaml.safe_load(real.read_text())
        assert whoami(api) == whoami(api) == issuer.id_token
    tokens = {"id-token": issuer.id_token, "refresh-token": f"{SECRET}+"}
    expected["users"][0]["user"]["auth-provider"]["config"] |= tokens
    assert yaml.safe_load(real.read_text()) == expected
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert issuer.asked == ["/.well-known/openid-configuration", "/token"]


def test_commands_that_start_together_spend_the_refresh_token_once(connect, issuer, oidc_user):
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        user = oidc_user()
        apis = [stack.enter_context(connect(user)) for _ in range(4)]
        assert set(pool.map(whoami, apis)) == {issuer.id_token}
    assert issuer.asked.count("/token") == 1


def test_a_public_client_of_an_issuer_that_does_not_rotate_keeps_its_token(
    connect, issuer, oidc_user, tmp_path
):
    issuer.public, issuer.rotates = True, False
    with connect(oidc_user({"client-secret": None, "id-token": None})) as api:
        assert whoami(api) == issuer.id_token
    assert f"refresh-token: {SECRET}\n" in (tmp_path / "kubeconfig").read_text()


@pytest.mark.parametrize(
    ("config", "state", "words"),
    [
        ({}, {"valid": "another"}, "the issuer answered 400. Log in again"),
        ({}, {"endpoint": "http://127.0.0.1:1/token"}, "not https"),
        ({}, {"endpoint": None}, "not OpenID Connect"),
        ({}, {"id_token": None}, "gave no id-token"),
        ({"refresh-token": None}, {}, "no refresh-token"),
        ({"idp-certificate-authority": "missing.crt"}, {}, "not a readable PEM"),
    ],
)
def test_a_failed_refresh_names_the_cure_and_no_secret(connect, issuer, oidc_user, config, state, words):
    vars(issuer).update(state)
    with connect(oidc_user(config)) as api, pytest.raises(HotplugError, match=words) as caught:
        whoami(api)
    assert SECRET not in str(caught.value)
