"""Messages name commands as they are typed on a host. These give them as they are typed elsewhere."""

import re
import shlex

_COMMAND = re.compile(r"`hotplug ([^`]+)`")
_FROM_A_LAPTOP = ("accept", "capacity", "doctor", "online", "plan", "shrink", "status", "wait")


def for_pod(text: str, pod: str | None) -> str:
    """For a node whose daemon is the pod NAMESPACE/NAME. With no pod, the text stays as it is."""
    if not pod:
        return text
    namespace, _, name = pod.partition("/")

    def typed(command: re.Match[str]) -> str:
        if command[1] in ("install", "install --cluster"):
            return "`helm upgrade`"
        if command[1].startswith(("install", "demo")):  # no pod can do these
            return command[0]
        return f"`kubectl exec -n {namespace} {name} -- hotplug {command[1]}`"

    return _COMMAND.sub(typed, text)


def for_plugin(text: str, *, node: str | None, context: str | None) -> str:
    """For a person who typed `kubectl hotplug`."""
    flags = {"--node-name": node, "--context": context}
    where = "".join(f" {flag} {shlex.quote(value)}" for flag, value in flags.items() if value)

    def typed(command: re.Match[str]) -> str:
        return (
            f"`kubectl hotplug {command[1]}{where}`" if command[1].startswith(_FROM_A_LAPTOP) else command[0]
        )

    return _COMMAND.sub(typed, text)
