"""The program through which the `command` driver reaches a simulated node: `resizer.py SYSROOT get|set`.

It runs as a script, with no package on its path, so that it starts at once.
"""

import json
import socket
import sys


def main() -> None:
    sysroot, action = sys.argv[1:]
    order = json.load(sys.stdin) | {"type": f"Machine{action.title()}"}
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(f"{sysroot}/.sysroot/control")
        except OSError:
            sys.exit("the simulated node does not answer. Start one with `hotplug sim`.")
        connection.sendall(json.dumps(order).encode() + b"\n")
        answer = json.loads(connection.makefile().readline())
    if answer["exit_code"]:
        sys.exit(answer["result"])
    print(json.dumps(answer["result"]))


if __name__ == "__main__":
    main()
