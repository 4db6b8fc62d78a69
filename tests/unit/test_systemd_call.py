"""The D-Bus handshake, against a server that reads as systemd's does."""

import socket
import threading

from jeepney import DBusAddress, Parser, new_method_return, new_signal

from hotplug.host.sysroot import Sysroot
from hotplug.host.systemd import Systemd


def serve(listener):
    connection, _ = listener.accept()
    with connection:
        greeting = connection.recv(256)
        connection.sendall(b"OK " + b"5" * 32 + b"\r\n")
        if b"BEGIN" not in greeting:
            greeting = connection.recv(256)
        # Whatever came behind BEGIN waits in its buffer until more arrives.
        if more := connection.recv(4096):
            (request,) = Parser().feed(greeting.partition(b"BEGIN\r\n")[2] + more)
            connection.sendall(
                new_signal(DBusAddress("/a", interface="a.b"), "New", "s", ("odd",)).serialise(9)
            )
            connection.sendall(new_method_return(request, "o", ("/job/1",)).serialise(serial=1))


def test_short_call_is_answered_behind_a_signal(tmp_path):
    (tmp_path / "run/systemd").mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "run/systemd/private"))
        listener.listen()
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        assert Systemd(Sysroot(tmp_path)).call("StopUnit", "ss", ("a.service", "replace")) == ("/job/1",)
