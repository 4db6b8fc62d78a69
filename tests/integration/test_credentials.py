"""Logging in to a real TLS server on loopback, which answers with the name that it was shown."""

import base64
import json
import shlex
import ssl
import subprocess
import tempfile
import threading
import time
import traceback
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import yaml

from hotplug.cluster import plugin
from hotplug.cluster.api import Api
from hotplug.model.errors import HotplugError
from tests.integration.operating import program

SECRET = "s3cr3t-t0ken"
VERSION = "client.authentication.k8s.io/v1"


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
    def connect(user, ca="ca"):
        cluster = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority-data": encoded(pki / f"{ca}.crt"),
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
