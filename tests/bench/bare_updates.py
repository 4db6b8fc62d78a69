"""The baseline for updating containers: the daemon's CRI calls and file writes, and nothing else.

Each line of input is a list of [container ID, score file, score, cgroup values]. The channel stays open,
requests are encoded before the first call, and no reply is decoded.
"""

import json
import os
import sys

import grpc

from cri import messages_pb2 as messages
from cri.wire import SERVICE


def main(socket):
    channel = grpc.insecure_channel(f"unix:{socket}", options=[("grpc.enable_retries", 0)])
    version, listing, update = (
        channel.unary_unary(f"/{SERVICE}/{method}")
        for method in ("Version", "ListContainers", "UpdateContainerResources")
    )
    running = messages.ListContainersRequest(filter={"state": {"state": messages.CONTAINER_RUNNING}})
    for line in sys.stdin:
        work = [
            (
                messages.UpdateContainerResourcesRequest(
                    container_id=container, linux={"oom_score_adj": score, "unified": unified}
                ).SerializeToString(),
                path,
                b"%d\n" % score,
            )
            for container, path, score, unified in json.loads(line)
        ]
        version(b"")
        listing(running.SerializeToString())
        for request, path, score in work:
            update(request)
            descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
            os.write(descriptor, score)
            os.close(descriptor)
        print("done", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
