"""A relay between the kubelet and the API server that makes the Node watch late and leaves all else prompt.

Usage, inside the lab's network: late_watch.py RUN_DIR. It listens on port 6445 in plain HTTP, connects with
the kubelet's certificate, and reads the lag in seconds from RUN_DIR/lag.
"""

import asyncio
import re
import ssl
import sys
import time
from pathlib import Path

RUN = Path(sys.argv[1])
REQUEST = re.compile(rb"[A-Z]+ /\S* HTTP/1\.1\r\n")
NODE_WATCH = re.compile(rb"GET /api/v1/nodes\?\S*watch=true")
TLS = ssl.create_default_context(cafile=RUN / "ca.crt")
TLS.load_cert_chain(RUN / "kubelet.crt", RUN / "kubelet.key")


async def relay(from_kubelet, to_kubelet):
    try:
        from_api, to_api = await asyncio.open_connection("127.0.0.1", 6443, ssl=TLS)
    except OSError:
        to_kubelet.close()
        return
    replies, watching = asyncio.Queue(), False

    async def send():
        nonlocal watching
        while data := await from_kubelet.read(65536):
            # Once a watch has ended, its connection carries other requests.
            if REQUEST.match(data):
                watching = bool(NODE_WATCH.match(data))
            to_api.write(data)

    async def receive():
        try:
            while data := await from_api.read(65536):
                replies.put_nowait((time.monotonic(), watching, data))
        finally:
            replies.put_nowait(None)

    async def deliver():
        while reply := await replies.get():
            received, late, data = reply
            # Read again and again, so that a shorter lag also frees what is already held back.
            while late and time.monotonic() < received + float((RUN / "lag").read_text()):
                await asyncio.sleep(0.02)
            to_kubelet.write(data)

    sending, _, delivering = tasks = [asyncio.create_task(job()) for job in (send, receive, deliver)]
    await asyncio.wait([sending, delivering], return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    to_api.close()
    to_kubelet.close()


async def main():
    async with await asyncio.start_server(relay, "127.0.0.1", 6445) as server:
        await server.serve_forever()


asyncio.run(main())
