"""Reading a verbose ContainerStatus reply, whose JSON differs by runtime and holds secrets."""

import json
from typing import Any

from cri import messages_pb2 as messages
from cri.values import ContainerStatus


def parse_status(reply: messages.ContainerStatusResponse) -> ContainerStatus:
    try:
        info = json.loads(reply.info.get("info", "{}"))
    except (ValueError, RecursionError):
        info = {}
    status = reply.status
    score = _find(info, int, "runtimeSpec", "process", "oomScoreAdj")
    if score is None and status.resources.HasField("linux"):
        score = status.resources.linux.oom_score_adj
    pid = _find(info, int, "pid")
    env = _find(info, list, "runtimeSpec", "process", "env") or ()
    requested = _find(info, dict, "config", "linux", "resources")
    hooks = _find(info, dict, "runtimeSpec", "hooks") or {}
    unified = _find(requested, dict, "unified") or {}
    return ContainerStatus(
        id=status.id,
        running=status.state == messages.CONTAINER_RUNNING,
        pid=pid if pid and pid > 0 else None,
        oom_score_adj=score,
        runtime_type=_find(info, str, "runtimeType") or "",
        env_names=frozenset(entry.partition("=")[0] for entry in env if isinstance(entry, str)),
        started_at=status.started_at,
        requested_oom_score_adj=_find(requested, int, "oom_score_adj"),
        requested_unified={name: text for name, text in unified.items() if isinstance(text, str)},
        has_host_hooks=bool(hooks.get("prestart") or hooks.get("createRuntime")),
    )


def _find(value: object, kind: type, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) is kind else None
