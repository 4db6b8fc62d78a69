"""Relay port 6444 to the API server, and hold back what the server sends by half a second.

The scheduler connects through this. It runs at the host's speed and the kubelet in slow emulation, so without
a delay it can bind a pod to a grown Node before the kubelet has heard of the growth, and the pod is refused.
"""

import contextlib
import os
import queue
import socket
import threading
import time

DELAY = float(os.environ.get("NODELAB_SCHEDULER_DELAY", "0.5"))


def read(source, chunks, delay):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            chunks.put((time.monotonic() + delay, data))
    chunks.put(None)


def write(sink, chunks):
    with contextlib.suppress(OSError):
        while chunk := chunks.get():
            time.sleep(max(0, chunk[0] - time.monotonic()))
            sink.sendall(chunk[1])
        sink.shutdown(socket.SHUT_RDWR)


listener = socket.create_server(("127.0.0.1", 6444))
while True:
    client, _ = listener.accept()
    try:
        server = socket.create_connection(("127.0.0.1", 6443))
    except OSError:
        client.close()
        continue
    for source, sink, delay in ((client, server, 0), (server, client, DELAY)):
        chunks = queue.SimpleQueue()
        threading.Thread(target=read, args=(source, chunks, delay)).start()
        threading.Thread(target=write, args=(sink, chunks)).start()
