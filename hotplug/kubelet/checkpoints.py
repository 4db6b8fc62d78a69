"""Read and write `cpu_manager_state` and `memory_manager_state`, each in the format that it came in."""

import os
import stat
from typing import Any

import msgspec

from hotplug.host.numa import read_topology
from hotplug.host.sysroot import Sysroot, replace_file
from hotplug.kubelet.checksum import data_checksum, state_checksum
from hotplug.model.checkpoints import CPU_FILE, MEMORY_FILE, Checkpoint, CpuState, MemoryState, Repair
from hotplug.model.errors import HotplugError
from hotplug.model.idset import IdSet
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.text import printable
from hotplug.planning.restarts.repair import plan_repair

BACKUP = ".before-repair"
_MAX_BYTES = 8 << 20
_CORRUPT = "The kubelet will refuse it too: drain the node and delete the file."
_UNKNOWN = "If a newer kubelet wrote it, upgrade hotplug; otherwise drain the node and delete the file."


class CheckpointError(HotplugError):
    """A file that must be left alone."""


def assess(sysroot: Sysroot, config: KubeletConfig) -> Repair:
    """What a kubelet started now with `config` would need. Changes nothing."""
    found: dict[str, Checkpoint | str] = {}
    for file in (CPU_FILE, MEMORY_FILE):
        path = checkpoint_path(sysroot, config, file)
        try:
            if os.path.lexists(path):
                found[file] = read_checkpoint(path, file)
        except CheckpointError as error:
            found[file] = f"{path}: {error}"
    return plan_repair(found, read_topology(sysroot), config)


def read_checkpoint(path: str, file: str) -> Checkpoint:
    return decode_checkpoint(_read(path), file)


def rewrite(path: str, checkpoint: Checkpoint) -> None:
    """The backup comes first, so that no instant has neither."""
    path = os.path.realpath(path)
    mode = stat.S_IMODE(os.stat(path).st_mode)
    replace_file(path + BACKUP, _read(path), mode=mode)
    replace_file(path, encode_checkpoint(checkpoint), mode=mode)


def checkpoint_path(sysroot: Sysroot, config: KubeletConfig, file: str) -> str:
    return sysroot.path(os.path.join(config.root_dir, file))


def decode_checkpoint(data: bytes, file: str) -> Checkpoint:
    document = _object(data)
    if "data" in document or "dataChecksum" in document:
        inner = document.pop("data", None)
        if not isinstance(inner, str) or document.pop("dataChecksum", None) != data_checksum(inner):
            raise CheckpointError(f"corrupt: dataChecksum does not match. {_CORRUPT}")
        if extra := document.keys() - {"policyName", "defaultCpuSet", "machineState", "entries", "checksum"}:
            raise CheckpointError(f"unknown format: it has `{printable(min(extra), 40)}`. {_UNKNOWN}")
        return Checkpoint(_state(_object(inner.encode()), file), "data")
    checksum = document.pop("checksum", 0)
    state = _state(document, file)
    if isinstance(state, CpuState) and state.baselines:
        raise CheckpointError(f"unknown format: it has `baselines` outside `data`. {_UNKNOWN}")
    if checksum == 0:
        return Checkpoint(state, "struct+podEntries" if state.pod_entries else "struct", sealed=False)
    # An empty podEntries is left out of the file, so only the checksum tells that format.
    if not state.pod_entries and checksum == state_checksum(state, pod_entries=False):
        return Checkpoint(state, "struct")
    if checksum == state_checksum(state, pod_entries=True):
        return Checkpoint(state, "struct+podEntries")
    raise CheckpointError(f"corrupt: the checksum does not match. {_CORRUPT}")


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    state = checkpoint.state
    document = msgspec.to_builtins(state, str_keys=True)
    if checkpoint.format == "data":
        data = msgspec.json.encode(document).decode()
        # The older fields stay beside it, for a kubelet that is downgraded.
        document = {
            name: value for name, value in document.items() if name not in ("podEntries", "baselines")
        }
        document |= {"data": data, "dataChecksum": data_checksum(data)}
    checksum = state_checksum(state, pod_entries=checkpoint.format == "struct+podEntries")
    return msgspec.json.encode(document | {"checksum": checksum})


def _read(path: str) -> bytes:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _MAX_BYTES:
            raise CheckpointError(f"not a checkpoint file. {_CORRUPT}")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        cure = " Run as root." if isinstance(error, PermissionError) else ""
        raise CheckpointError(f"cannot be read: {error.strerror}.{cure}") from None


def _object(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (ValueError, RecursionError):
        raise CheckpointError(f"corrupt: not a JSON object. {_CORRUPT}") from None


def _state(document: dict[str, Any], file: str) -> CpuState | MemoryState:
    try:
        if file == MEMORY_FILE:
            return msgspec.convert(document, MemoryState, str_keys=True)
        if "defaultCPUSet" in document:  # Go matches names in any case
            document["defaultCpuSet"] = document.pop("defaultCPUSet")
        state = msgspec.convert(document, CpuState)
        lists = [cpus for pod in state.entries.values() for cpus in pod.values()]
        for cpus in (state.default_cpu_set, *lists, *(pod.cpu_set for pod in state.pod_entries.values())):
            IdSet.parse(cpus)
    except msgspec.ValidationError as error:
        raise CheckpointError(f"unknown format: {printable(error, 160)}. {_UNKNOWN}") from None
    except ValueError:
        raise CheckpointError(f"corrupt: a CPU list is malformed. {_CORRUPT}") from None
    return state
