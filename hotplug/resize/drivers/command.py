"""Any hypervisor, through a program of the operator's. docs/hypervisors.md has its contract."""

import subprocess
from typing import Annotated

import msgspec

from hotplug.model.errors import InputError
from hotplug.model.text import printable
from hotplug.model.vm import (
    HypervisorError,
    NodeIdentity,
    Range,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmSize,
)
from hotplug.resize.config import CommandEntry

_GET_TIMEOUT = 30
_Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]


class _Answer(msgspec.Struct):
    cpus: _Positive
    memory_bytes: _Positive
    max_cpus: _Positive
    max_memory_bytes: _Positive
    min_cpus: _Positive | None = None
    min_memory_bytes: _Positive | None = None
    memory_step_bytes: _Positive | None = None
    name: str | None = None


class CommandDriver:
    def __init__(self, entry: CommandEntry) -> None:
        self._command, self._program = entry.command, entry.command[0]

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        output = self._run("get", msgspec.to_builtins(node), _GET_TIMEOUT)
        try:
            answer = msgspec.json.decode(output, type=_Answer | None)
        except msgspec.DecodeError as error:
            cure = "It must print null, or JSON with cpus, memory_bytes, max_cpus and max_memory_bytes."
            raise HypervisorError(f"`{self._program} get`: {printable(error, 200)}. {cure}") from None
        return [self._machine(node, answer)] if answer else []

    def read(self, vm: VirtualMachine) -> VirtualMachine:
        for found in self.find(_identity(vm)):
            return found
        raise HypervisorError(f"{self._program} no longer knows {vm.name}.")

    def resize(self, vm: VirtualMachine, change: VmChange, *, timeout: float) -> None:
        self._run("set", msgspec.to_builtins(_identity(vm)) | msgspec.to_builtins(change.size), timeout)

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """The program's `set` does this."""

    def close(self) -> None:
        pass

    def _machine(self, node: NodeIdentity, answer: _Answer) -> VirtualMachine:
        size, why = (
            VmSize(cpus=answer.cpus, memory_bytes=answer.memory_bytes),
            f"That is the range that {self._program} prints.",
        )
        return VirtualMachine(
            id=msgspec.json.encode(node).decode(),
            name=answer.name or node.node,
            size=size,
            next_start=size,
            cpus=Range(
                least=answer.min_cpus or size.cpus,
                most=answer.max_cpus,
                why_no_less=why,
                why_no_more=why,
                one_way=not answer.min_cpus,
            ),
            memory=Range(
                least=answer.min_memory_bytes or size.memory_bytes,
                most=answer.max_memory_bytes,
                steps=((size.memory_bytes, answer.memory_step_bytes or 1),),
                why_no_less=why,
                why_no_more=why,
                one_way=not answer.min_memory_bytes,
            ),
        )

    def _run(self, action: str, request: object, timeout: float) -> bytes:
        try:
            done = subprocess.run(
                [*self._command, action],
                input=msgspec.json.encode(request),
                capture_output=True,
                timeout=timeout,
                start_new_session=True,  # Ctrl-C is for hotplug, and must not cut an unplug in half
            )
        except subprocess.TimeoutExpired:
            raise UnfinishedError(f"`{self._program} {action}` did not end in {timeout:g} s.") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"command: {self._program}: {cause}. Name a program that can be run.") from None
        if done.returncode:
            reason = printable(" ".join(done.stderr.decode(errors="replace").split())[-500:]).rstrip(".")
            # One that a signal has ended could not withdraw what it had asked for.
            kind = UnfinishedError if done.returncode < 0 else HypervisorError
            raise kind(f"`{self._program} {action}` failed: {reason or f'status {done.returncode}'}.")
        return done.stdout


def _identity(vm: VirtualMachine) -> NodeIdentity:
    return msgspec.json.decode(vm.id, type=NodeIdentity)


connect = CommandDriver
