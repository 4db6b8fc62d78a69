#!/usr/bin/env python3
"""A program for the `command` driver: `qemu-resizer SOCKET get|set`.

It adds CPUs to one QEMU, and moves its memory both ways through a virtio-mem device. QEMU keeps no
definition of a machine, so a real program must also write the new size to whatever starts it.
"""

import json
import socket
import sys
import time

path, action = sys.argv[1:]
wanted = json.load(sys.stdin)
connection = socket.socket(socket.AF_UNIX)
connection.connect(path)
stream = connection.makefile("rw")


def call(command, **arguments):
    print(json.dumps({"execute": command, "arguments": arguments}), file=stream, flush=True)
    for reply in map(json.loads, stream):
        if "error" in reply:
            sys.exit(reply["error"]["desc"])
        if "return" in reply:
            return reply["return"]
    sys.exit("QEMU has closed its monitor.")


def virtio_mem():
    return next(each["data"] for each in call("query-memory-devices") if each["type"] == "virtio-mem")


call("qmp_capabilities")
if call("query-uuid")["UUID"] != wanted["system_uuid"].lower():
    print("null")
    sys.exit(action == "set")
slots = sorted(call("query-hotpluggable-cpus"), key=lambda slot: sorted(slot["props"].items()))
free = [slot for slot in slots if "qom-path" not in slot]
device = virtio_mem()
fixed = sum(call("query-memory-size-summary").values()) - device["size"]

if action == "get":
    size = {"cpus": len(slots) - len(free), "memory_bytes": fixed + device["size"]}
    limits = {
        "max_cpus": len(slots),
        "min_memory_bytes": fixed,
        "max_memory_bytes": fixed + device["max-size"],
    }
    print(json.dumps(size | limits | {"memory_step_bytes": device["block-size"]}))
    sys.exit()

if (len(slots) - len(free), fixed + device["size"]) != (
    wanted["expected_cpus"],
    wanted["expected_memory_bytes"],
):
    sys.exit("something else has resized the machine meanwhile.")
if wanted["cpus"] > len(slots):
    sys.exit(f"QEMU has room for {len(slots)} CPUs.")
for slot in free[: max(0, wanted["cpus"] - len(slots) + len(free))]:
    call("device_add", driver=slot["type"], id=f"cpu{slots.index(slot)}", **slot["props"])
requested, deadline = wanted["memory_bytes"] - fixed, time.monotonic() + 60
call("qom-set", path=device["id"], property="requested-size", value=requested)
while (plugged := virtio_mem()["size"]) != requested:
    if time.monotonic() > deadline:
        call("qom-set", path=device["id"], property="requested-size", value=plugged)  # nothing stays pending
        sys.exit("the guest has not followed.")
    time.sleep(0.1)
