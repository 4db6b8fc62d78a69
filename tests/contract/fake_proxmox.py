"""Proxmox VE's API for a few machines, with the habits of qemu-server 9.2 that can mislead a client.

A task runs by itself and holds its VM's lock. The cluster's list of resources is only as fresh as the
last `pvestatd()`, has containers in it, and knows nothing of a host that has just died.
"""

import hashlib
import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

SECRET = "5ec2e7-0000-4000-8000-5ec2e7"
UUID = "8f0d6b1a-3c55-4e0b-9a77-0123456789ab"
MIB, GIB = 1 << 20, 1 << 30


class RefusalError(Exception):
    status = 500


class NoRouteError(RefusalError):
    status = 595


class ForbiddenError(RefusalError):
    status = 403


def dimm_below(memory):
    """The size of the last DIMM of a machine with so many MiB."""
    return (
        512 if memory <= 17 << 10 else 1024 if memory <= 49 << 10 else 2048 if memory <= 113 << 10 else 4096
    )


def dimms_of(memory):
    """The sizes of the DIMMs that reach at least so many MiB."""
    sizes = []
    while (present := 1024 + sum(sizes)) < memory:
        sizes.append(dimm_below(present + 1))
    return sizes


class Machine:
    def __init__(self, **options):
        usual = {"name": "k8s-1", "smbios1": f"uuid={UUID}", "sockets": 2, "cores": 4, "vcpus": 2, "numa": 1}
        usual |= {"memory": "2048", "hotplug": "disk,network,cpu,memory"}
        self.config = {key: value for key, value in (usual | options).items() if value is not None}
        self.pending = {}
        self.host, self.status, self.started = "pve1", "running", time.monotonic() - 3600
        self.lock = threading.Lock()
        self.sticks_at = 0
        """The guest will not go below so many MiB."""
        self.address_bits, self.host_threads = 46, 32
        self.moved = lambda cpus, mib: None
        """It is called for each part, and may take its time."""

    @property
    def digest(self):
        return hashlib.sha1(repr((self.config, self.pending)).encode()).hexdigest()

    def size(self, *, pending=False):
        config = self.config | (self.pending if pending else {})
        cpus = config.get("vcpus", int(config["sockets"]) * int(config["cores"]))
        return int(cpus), int(str(config["memory"]).removeprefix("current=")) * MIB

    def row(self, vmid):
        uptime = int(time.monotonic() - self.started)
        shown = {"name": self.config["name"], "status": self.status, "maxmem": self.size()[1]}
        return {"vmid": vmid, "uptime": uptime} | shown

    def check(self, values):
        if values.get("digest", self.digest) != self.digest:
            raise RefusalError("checksum mismatch (file change by other user?)")
        if "lock" in self.config:
            raise RefusalError(f"VM is locked ({self.config['lock']})")
        if int(values.get("memory", 1 << 30)) < int(self.config.get("balloon", 0)):
            raise RefusalError("balloon value too large (must be smaller than assigned memory)")

    def update(self, values):
        self.check(values)
        values = {name: value for name, value in values.items() if name != "digest"}
        for name in values.pop("revert", "").split(","):
            self.pending.pop(name, None)
        if values.pop("delete", None) == "balloon":
            del self.config["balloon"]
        self.pending |= {name: value for name, value in values.items() if value != str(self.config.get(name))}
        errors = []
        for name, kind, apply in (("memory", "memory", self._memory), ("vcpus", "cpu", self._cpus)):
            if name in values.keys() & self.pending and self._hotplugs(kind):
                try:
                    apply(int(values[name]))
                    del self.pending[name]
                except RefusalError as error:
                    errors.append(f"{name}: hotplug problem - {error}")
        if errors:
            raise RefusalError("400 Parameter verification failed.\n" + "\n".join(errors))

    def power_cycle(self):
        """It dies wherever `config_to_command` would."""
        self.config, self.pending, self.started = self.config | self.pending, {}, time.monotonic()
        (cpus, memory), most = self.size(), int(self.config["sockets"]) * int(self.config["cores"])
        if most > self.host_threads:
            raise RefusalError(f"MAX {self.host_threads} vcpus allowed per VM on this node")
        if cpus > most:
            raise RefusalError("maxcpus must be equal to or greater than smp")
        if not self._hotplugs("memory"):
            return
        if not int(self.config.get("numa", 0)):
            raise RefusalError("NUMA needs to be enabled for memory hotplug")
        if "numa0" in self.config or "virtiofs0" in self.config:
            raise RefusalError("cannot enable memory hotplugging with custom NUMA topology or virtio-fs")
        if 1024 + sum(dimms_of(memory // MIB)) != memory // MIB:
            raise RefusalError(f"memory size ({memory // MIB}) must be aligned for hotplugging")
        self._check_vhost(memory // MIB)

    def _hotplugs(self, kind):
        return kind in self.config.get("hotplug", "").split(",")

    def _check_vhost(self, memory):
        if "virtio" in self.config.get("net0", "") and len(dimms_of(memory)) > 59:
            raise RefusalError("a used vhost backend has no free memory slots left")

    def _cpus(self, count):
        if count > int(self.config["sockets"]) * int(self.config["cores"]):
            raise RefusalError("you can't add more vcpus than maxcpus")
        self.moved(count - self.size()[0], 0)
        self.config["vcpus"] = count

    def _memory(self, wanted):
        if wanted > (most := 1 << ((min(self.address_bits, 40) & ~1) - 21)):
            raise RefusalError(f"you cannot add more memory than max mem {most} MB!")
        growing = wanted > self.size()[1] // MIB
        while (present := self.size()[1] // MIB) != wanted and (present < wanted) == growing:
            step = dimm_below(present + 1) if growing else -dimm_below(present)
            if present + step < self.sticks_at:
                raise RefusalError("error unplug memory module")
            self._check_vhost(present + step)
            self.moved(0, step)
            self.config["memory"] = str(present + step)


class Proxmox(ThreadingHTTPServer):
    def __init__(self, certificate, key, *, make_socket=socket.socket):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = make_socket()
        self.server_bind()
        self.server_activate()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.machines = {100: Machine(name="other", smbios1="uuid=0"), 101: Machine()}
        self.vm = self.machines[101]
        self.containers = []
        self.host_memory = {"total": 1024 * GIB, "available": 1000 * GIB, "used": 24 * GIB, "free": GIB}
        self.dead, self.offline = set(), set()
        """Hosts that do not answer, and those that the cluster knows to be down."""
        self.privileges = {"VM.Audit", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.HWType"}
        self.stale = {}
        """What the cluster's list still says of each VM."""
        self.tasks, self.calls, self.lock_timeout = {}, [], 10
        self.before = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that refuses the certificate hangs up."""

    def pvestatd(self, **overrides):
        """Freeze the cluster's list as it is now."""
        self.stale = {vmid: vm.row(vmid) | overrides for vmid, vm in self.machines.items()}

    def start_task(self, vmid, values):
        vm = self.machines[vmid]
        vm.check(values)
        upid = f"UPID:{vm.host}:{len(self.tasks):08X}:qmconfig:{vmid}:resizer@pve!hotplug:"
        task = self.tasks[upid] = {"upid": upid, "id": str(vmid), "type": "qmconfig", "status": "running"}

        def work():
            ending = f"can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout"
            if vm.lock.acquire(timeout=self.lock_timeout):
                try:
                    vm.update(values)
                    ending = "OK"
                except RefusalError as error:
                    ending = str(error)
                finally:
                    vm.lock.release()
            task.update(exitstatus=ending, status="stopped")

        threading.Thread(target=work, daemon=True).start()
        return upid

    def answer(self, method, path, values):
        self.calls.append("/".join(path))
        self.before(method, path)
        if path == ["nodes"]:
            return [{"node": vm.host, "maxcpu": vm.host_threads} for vm in self.machines.values()]
        if path[0] == "nodes" and path[1] in self.dead | self.offline:
            raise NoRouteError("No route to host")
        match method, path:
            case "GET", ["cluster", "resources"]:
                return self._resources(values.get("type"))
            case "GET", ["nodes", _, "status"]:
                return {"memory": self.host_memory, "cpuinfo": {"cpus": self.vm.host_threads}}
            case "GET", ["nodes", host, "qemu"]:
                return [vm.row(vmid) for vmid, vm in self.machines.items() if vm.host == host]
            case "GET", ["nodes", _, "tasks"]:
                wanted = "running" if values.get("source") == "active" else "stopped"
                tasks = [each for each in list(self.tasks.values()) if each["status"] == wanted]
                return [each | {"status": "RUNNING"} for each in tasks if each["id"] == values["vmid"]]
            case "GET", ["nodes", _, "tasks", task, "status"]:
                return dict(self.tasks[task])
            case _, ["nodes", host, "qemu", vmid, what] if self.machines[int(vmid)].host == host:
                return self._of_machine(int(vmid), method, what, values)
        raise RefusalError("Configuration file does not exist")

    def _resources(self, kind):
        guests = [
            self.stale.get(vmid, vm.row(vmid)) | {"type": "qemu", "node": vm.host}
            for vmid, vm in self.machines.items()
        ]
        guests += [{"type": "lxc", "node": "pve1", "status": "running"} | each for each in self.containers]
        hosts = [
            {"type": "node", "node": host, "status": "offline" if host in self.offline else "online"}
            for host in {vm.host for vm in self.machines.values()}
        ]
        return (guests if "VM.Audit" in self.privileges else []) + ([] if kind == "vm" else hosts)

    def _of_machine(self, vmid, method, what, values):
        vm = self.machines[vmid]
        if method == "POST":
            if "hotplug" in values and "VM.Config.HWType" not in self.privileges:
                raise ForbiddenError(f"Permission check failed (/vms/{vmid}, VM.Config.HWType)")
            return self.start_task(vmid, values)
        config, pending = dict(vm.config), dict(vm.pending)
        if what == "config":
            return config | ({} if values.get("current") == "1" else pending) | {"digest": vm.digest}
        return [
            {"key": key}
            | ({"value": config[key]} if key in config else {})
            | ({"pending": pending[key]} if key in pending else {})
            for key in config | pending
        ]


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
                status, reason = error.status, str(error)
        reply = json.dumps({"data": data}).encode()
        self.send_response(status, reason)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = _serve  # noqa: N815

    def log_message(self, *_):
        pass
