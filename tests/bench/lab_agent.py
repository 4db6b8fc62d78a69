"""Runs in the guest: notes when the last `online` event arrives, and plays the two baselines.

It reads one JSON order a line, [name, arguments], and answers each with a line.
"""

import http.client
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time

from jeepney import DBusAddress, new_method_call

KUBEPODS = "/sys/fs/cgroup/kubepods.slice"
MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)
KERNEL_EVENTS = 15
SIGNAL, METHOD_RETURN = 4, 2


def write(path, value):
    descriptor = os.open(path, os.O_WRONLY)
    os.write(descriptor, b"%b\n" % str(value).encode())
    os.close(descriptor)


class BareWrites:
    """The daemon's writes and no more. Both connections are open, and both messages encoded, beforehand."""

    def __init__(self, files, patch):
        self._files, self._patch = files, json.dumps(patch).encode()
        properties = [self._property(name, value) for name, value in files.items()]
        call = new_method_call(MANAGER, "SetUnitProperties", "sba(sv)", ("kubepods.slice", True, properties))
        self._call = call.serialise(serial=1)
        tls = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
        tls.load_cert_chain("/var/lib/kubelet/pki/kubelet-client-current.pem")
        self._api = http.client.HTTPSConnection("127.0.0.1", 6443, context=tls)
        self._api.request("GET", "/version")
        self._api.getresponse().read()
        self._bus = socket.socket(socket.AF_UNIX)
        self._bus.connect("/run/systemd/private")
        self._bus.sendall(b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n")
        self._replies = self._bus.makefile("rb")
        assert self._replies.readline().startswith(b"OK")

    @staticmethod
    def _property(name, value):
        if name == "cpuset.cpus":
            return "AllowedCPUs", ("ay", bytes([(2 << int(value.removeprefix("0-"))) - 1]))
        return {"memory.max": "MemoryMax", "cpu.weight": "CPUWeight"}[name], ("t", value)

    def __call__(self):
        self._bus.sendall(self._call)
        kind = SIGNAL
        while kind == SIGNAL:
            kind, body, fields = struct.unpack("<xBxxI4xI", self._replies.read(16))
            self._replies.read(-(-fields // 8) * 8 + body)
        assert kind == METHOD_RETURN, "systemd refused"
        for name, value in self._files.items():
            write(f"{KUBEPODS}/{name}", value)
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        self._api.request("PATCH", "/api/v1/nodes/lab/status", self._patch, headers)
        response = self._api.getresponse()
        assert response.status == 200, response.read()
        for each in (response, self._replies, self._bus, self._api):
            each.close()


def await_online(events, cpu=None, script=None, restart=False):
    """Says when it is listening; then gives the time of the last of so many events, after reacting to it."""
    react = BareWrites(**script) if script else None
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, KERNEL_EVENTS) as kernel:
        kernel.bind((0, 1))
        kernel.settimeout(60)
        settle()
        if cpu is not None:
            threading.Timer(0.2, write, [f"/sys/devices/system/cpu/cpu{cpu}/online", 1]).start()
        # Ahead of every other task, so that the time is the event's and not that of a late wake-up.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        answer("listening")
        while events:
            events -= kernel.recv(8192).startswith(b"online@")
        arrived = time.monotonic()
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        if react:
            react()
        if restart:
            subprocess.run(["systemctl", "restart", "kubelet"], check=True)
    time.sleep(0.5)  # the answer goes through the same tunnel as the writes being timed
    return arrived


def settle():
    """Waits for a moment in which the guest is nearly idle, if one comes soon."""

    def busy_ticks():
        with open("/proc/stat") as file:
            user, nice, system = map(int, file.readline().split()[1:4])
        return user + nice + system

    for _ in range(30):
        before = busy_ticks()
        time.sleep(0.4)
        if busy_ticks() - before <= 8:
            return


def answer(value):
    print(json.dumps(value), flush=True)


ORDERS = {
    "clock": time.monotonic,
    "await_online": await_online,
    "write": lambda **script: BareWrites(**script)(),
    "settle": settle,
}

if __name__ == "__main__":
    for line in sys.stdin:
        name, arguments = json.loads(line)
        answer(ORDERS[name](**arguments))
