"""Plug and unplug the guest's hardware through QEMU's monitor socket."""

import json
import socket
import sys
import uuid

MIB = 1 << 20
path, action, *args = sys.argv[1:]
connection = socket.socket(socket.AF_UNIX)
connection.connect(path)
stream = connection.makefile("rw")


def call(command, arguments=None):
    print(json.dumps({"execute": command, "arguments": arguments or {}}), file=stream, flush=True)
    for line in stream:
        reply = json.loads(line)
        if "error" in reply:
            sys.exit(reply["error"]["desc"])
        if "return" in reply:
            return reply["return"]
    sys.exit("QEMU closed its monitor")


call("qmp_capabilities")
if action == "add-cpu":
    free = [slot for slot in call("query-hotpluggable-cpus") if "qom-path" not in slot]
    slot = min(free, key=lambda slot: slot["props"]["socket-id"])
    name = f"cpu{slot['props']['socket-id']}"
    call("device_add", {"driver": slot["type"], "id": name, **slot["props"]})
    print(name)
elif action == "add-memory":
    name = f"dimm-{uuid.uuid4().hex[:6]}"
    node = int(args[1]) if args[1:] else 0
    call("object-add", {"qom-type": "memory-backend-ram", "id": f"{name}-ram", "size": int(args[0]) * MIB})
    call("device_add", {"driver": "pc-dimm", "id": name, "memdev": f"{name}-ram", "node": node})
    print(name)
elif action == "remove":
    if args[0].startswith("cpu"):
        sys.exit("QEMU 7.2 crashes after a CPU is unplugged; take it offline in the guest instead")
    call("device_del", {"id": args[0]})
elif action == "virtio-mem":
    call("qom-set", {"path": "vmem", "property": "requested-size", "value": int(args[0]) * MIB})
elif action == "balloon":
    call("balloon", {"value": int(args[0]) * MIB})
else:
    print(json.dumps(call(args[0], json.loads(args[1]) if args[1:] else None)))
