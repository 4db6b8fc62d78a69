"""Proxmox VE's API for a few machines, with the habits of qemu-server 9.2 that can mislead a client."""

import hashlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

SECRET = "5ec2e7-0000-4000-8000-5ec2e7"
UUID = "8f0d6b1a-3c55-4e0b-9a77-0123456789ab"
MIB = 1 << 20


class RefusalError(Exception):
    pass


def dimm_below(memory):
    """The size of the last DIMM of a machine with so many MiB."""
    return (
        512 if memory <= 17 << 10 else 1024 if memory <= 49 << 10 else 2048 if memory <= 113 << 10 else 4096
    )


class Machine:
    def __init__(self, **options):
        usual = {"name": "k8s-1", "smbios1": f"uuid={UUID}", "sockets": 2, "cores": 4, "vcpus": 2, "numa": 1}
        usual |= {"memory": "2048", "hotplug": "disk,network,cpu,memory"}
        self.config = {key: value for key, value in (usual | options).items() if value is not None}
        self.pending = {}
        self.host, self.status = "pve1", "running"
        self.sticks_at = 0
        """The guest will not go below so many MiB."""
        self.moved = lambda cpus, mib: None

    @property
    def digest(self):
        return hashlib.sha1(repr((self.config, self.pending)).encode()).hexdigest()

    def size(self, *, pending=False):
        config = self.config | (self.pending if pending else {})
        cpus = config.get("vcpus", config["sockets"] * config["cores"])
        return int(cpus), int(str(config["memory"]).removeprefix("current=")) * MIB

    def update(self, values):
        if values.pop("digest", self.digest) != self.digest:
            raise RefusalError("checksum mismatch (file change by other user?)")
        if "lock" in self.config:
            raise RefusalError(f"VM is locked ({self.config['lock']})")
        if int(values.get("memory", 1 << 30)) < self.config.get("balloon", 0):
            raise RefusalError("balloon value too large (must be smaller than assigned memory)")
        for name in values.pop("revert", "").split(","):
            self.pending.pop(name, None)
        self.pending |= values
        errors = []
        for name, kind, apply in (("memory", "memory", self._memory), ("vcpus", "cpu", self._cpus)):
            if name in values and kind in self.config.get("hotplug", "").split(","):
                try:
                    apply(int(values[name]))
                    del self.pending[name]
                except RefusalError as error:
                    errors.append(f"{name}: hotplug problem - {error}")
        if errors:
            raise RefusalError("400 Parameter verification failed.\n" + "\n".join(errors))

    def _cpus(self, count):
        if count > self.config["sockets"] * self.config["cores"]:
            raise RefusalError("you can't add more vcpus than maxcpus")
        self.moved(count - self.size()[0], 0)
        self.config["vcpus"] = count

    def _memory(self, wanted):
        growing = wanted > self.size()[1] // MIB
        while (present := self.size()[1] // MIB) != wanted and (present < wanted) == growing:
            step = dimm_below(present + 1) if growing else -dimm_below(present)
            if present + step < self.sticks_at:
                raise RefusalError("error unplug memory module")
            self.moved(0, step)
            self.config["memory"] = str(present + step)


class Proxmox(ThreadingHTTPServer):
    def __init__(self, certificate, key):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.machines = {100: Machine(name="other", smbios1="uuid=0"), 101: Machine()}
        self.vm = self.machines[101]
        self.host_memory = {"total": 256 << 30, "available": 250 << 30, "free": 1 << 30}
        self.tasks, self.tasks_end = {}, True
        self.before = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that refuses the certificate hangs up."""

    def answer(self, method, path, values):
        self.before(method, path)
        match method, path:
            case "GET", ["cluster", "resources"]:
                return [
                    {"vmid": n, "type": "qemu", "node": vm.host, "status": vm.status, "maxmem": vm.size()[1]}
                    for n, vm in self.machines.items()
                ]
            case "GET", ["nodes", _, "status"]:
                return {"memory": self.host_memory}
            case "GET", ["nodes", _, "tasks", task, "status"]:
                return next(self.tasks[task]) if self.tasks_end else {"status": "running"}
            case _, ["nodes", host, "qemu", number, what] if self.machines[int(number)].host == host:
                return self._of_machine(self.machines[int(number)], method, what, values)
        raise RefusalError("Configuration file does not exist")

    def _of_machine(self, vm, method, what, values):
        if method == "POST":
            task = f"UPID:{vm.host}:{len(self.tasks):08X}:qmconfig:101:resizer@pve!hotplug:"
            self.tasks[task] = _task(vm, values)
            return task
        if what == "config":
            return vm.config | ({} if values.get("current") == "1" else vm.pending) | {"digest": vm.digest}
        return [
            {"key": key}
            | ({"value": vm.config[key]} if key in vm.config else {})
            | ({"pending": vm.pending[key]} if key in vm.pending else {})
            for key in vm.config | vm.pending
        ]


def _task(vm, values):
    """It does its work only after it has first been seen running."""
    yield {"status": "running"}
    ending = "OK"
    try:
        vm.update(values)
    except RefusalError as error:
        ending = str(error)
    while True:
        yield {"status": "stopped", "exitstatus": ending}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login, status, reason, data = self.headers["Authorization"], 200, "OK", None
        if login != f"PVEAPIToken=resizer@pve!hotplug={SECRET}":
            status, reason = 401, f"invalid token {login}"  # as a careless proxy might
        else:
            try:
                path = [unquote(each) for each in url.path.split("/")[3:]]
                data = self.server.answer(self.command, path, dict(parse_qsl(url.query or body.decode())))
            except RefusalError as error:
                status, reason = 500, str(error)
        reply = json.dumps({"data": data}).encode()
        self.send_response(status, reason)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = _serve  # noqa: N815

    def log_message(self, *_):
        pass
