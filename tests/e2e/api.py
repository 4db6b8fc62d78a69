"""The lab's API server, reached from the test process: no kubectl to start for each poll."""

import contextlib
import ctypes
import http.client
import json
import socket
import ssl
import threading

NODE = "/api/v1/nodes/lab"
PODS = "/api/v1/namespaces/default/pods"
STRATEGIC = "application/strategic-merge-patch+json"
CLONE_NEWNET = 0x40000000


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text[:600]}")
        self.status = status


def lab_socket():
    """A TCP socket in the lab's network, made by a thread that enters that namespace and ends there."""
    made = []

    def make():
        with contextlib.suppress(OSError), open("/run/netns/nodelab") as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0:
                made.append(socket.socket())

    thread = threading.Thread(target=make)
    thread.start()
    thread.join()
    if not made:
        raise ConnectionError("cannot enter the lab's network namespace")
    return made[0]


class Api:
    def __init__(self, run, user="admin", *, token=None, impersonate=None):
        self._context = ssl.create_default_context(cafile=run / "ca.crt")
        self._login = {"Authorization": f"Bearer {token}"} if token else {}
        self._login |= {"Impersonate-User": impersonate} if impersonate else {}
        if not token:
            self._context.load_cert_chain(run / f"{user}.crt", run / f"{user}.key")

    def connect(self, timeout=30):
        connection = http.client.HTTPConnection("127.0.0.1", 6443)
        with lab_socket() as raw:
            raw.settimeout(timeout)
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            raw.connect(("127.0.0.1", 6443))
            connection.sock = self._context.wrap_socket(raw, server_hostname="127.0.0.1")
        return connection

    def request(self, method, path, body=None, content_type="application/json"):
        with contextlib.closing(self.connect()) as connection:
            data = None if body is None else json.dumps(body)
            connection.request(method, path, data, {"Content-Type": content_type} | self._login)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            raise ApiError(response.status, text)
        return json.loads(text)

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body):
        return self.request("POST", path, body)

    def patch(self, path, body):
        return self.request("PATCH", path, body, STRATEGIC)

    def apply(self, path, body):
        return self.request(
            "PATCH", f"{path}?fieldManager=lab&force=true", body, "application/apply-patch+yaml"
        )

    def delete(self, path):
        """Deletes an object or a collection; one that is not there is no error."""
        try:
            self.request("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise


class Recorder:
    """Keeps every stored version of the objects under a path while its `with` block runs."""

    def __init__(self, api, path):
        self._api, self._path = api, path
        self._closing = False
        self._error = None
        self._versions = []

    def __enter__(self):
        listing = self._api.get(self._path)
        self._versions += listing["items"]
        self._connection = self._api.connect(timeout=None)
        since = listing["metadata"]["resourceVersion"]
        self._connection.request("GET", f"{self._path}?watch=1&timeoutSeconds=7200&resourceVersion={since}")
        self._socket = self._connection.sock
        self._thread = threading.Thread(target=self._read, args=[self._connection.getresponse()], daemon=True)
        self._thread.start()
        return self

    def _read(self, response):
        try:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], line.decode())
                self._versions.append(event["object"])
            raise ConnectionError("the server ended the watch")
        except Exception as error:
            if not self._closing:
                self._error = error

    def __exit__(self, *_):
        self._closing = True
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    @property
    def versions(self):
        # A watch that broke has seen no flap either, and must not pass for one that worked.
        assert self._error is None, f"the watch on {self._path} broke: {self._error!r}"
        return list(self._versions)

    def history(self, pick):
        """The values that `pick(object)` went through, with repeats in a row dropped."""
        values = []
        for version in self.versions:
            if values[-1:] != [value := pick(version)]:
                values.append(value)
        return values


class NodeRecorder(Recorder):
    def __init__(self, api):
        super().__init__(api, "/api/v1/nodes")

    def capacity(self, resource):
        return self.history(lambda node: node["status"]["capacity"].get(resource))

    def allocatable(self, resource):
        return self.history(lambda node: node["status"]["allocatable"].get(resource))

    def condition(self, kind):
        """The statuses that a condition went through; None while it was absent."""
        return self.history(lambda node: condition(node, kind).get("status"))


def condition(item, kind):
    """One condition of a Node or a pod, or {}."""
    return next((each for each in item["status"].get("conditions", []) if each["type"] == kind), {})
