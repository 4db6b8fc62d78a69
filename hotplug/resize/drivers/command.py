"""Any hypervisor, through a program of the operator's. docs/reference/hypervisors.md has its contract.

A program is asked about one machine at a time, so each of its failures is taken to be that machine's.
"""

from typing import Annotated

import msgspec

from hotplug.model.errors import InputError
from hotplug.model.preparation import Headroom, Preparation
from hotplug.model.resize import RefusedError
from hotplug.model.text import human_bytes, printable
from hotplug.model.vm import (
    Guard,
    MachineError,
    MachineGoneError,
    MachineRef,
    NodeIdentity,
    Range,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmSize,
    unguarded,
)
from hotplug.resize.config import CommandEntry
from hotplug.resize.drivers import program

_GET_TIMEOUT = 30
_MUST_PRINT = "It must print null, or JSON with cpus, memory_bytes, max_cpus and max_memory_bytes."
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
    host: str | None = None
    host_free_memory_bytes: int | None = None


class CommandDriver:
    def __init__(self, entry: CommandEntry, *, get_timeout: float = _GET_TIMEOUT) -> None:
        self._entry, self._program, self._get_timeout = entry, entry.command[0], get_timeout

    def list_machines(self) -> None:
        return None

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        output = self._run("get", msgspec.to_builtins(node), self._get_timeout)
        try:
            answer = msgspec.json.decode(output, type=_Answer | None)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise MachineError(f"`{self._program} get`: {printable(error, 200)}. {_MUST_PRINT}") from None
        return [self._machine(node, answer)] if answer else []

    def read(self, machine: MachineRef) -> VirtualMachine:
        for found in self.find(_identity(machine)):
            return found
        raise MachineGoneError(f"{self._program} no longer knows {machine.name}.")

    def resize(
        self, vm: VirtualMachine, change: VmChange, *, timeout: float, guard: Guard = unguarded
    ) -> None:
        # A program that ignores the expected size has only this check.
        if not change.is_due(vm.name, self.read(vm).size):
            return
        request = msgspec.to_builtins(_identity(vm)) | msgspec.to_builtins(change.size)
        request["expected_cpus"] = change.expected.cpus
        request["expected_memory_bytes"] = change.expected.memory_bytes
        guard()
        self._run("set", request, timeout)

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """The program's `set` does this."""

    def prepare(self, vm: VirtualMachine, wanted: Headroom, *, dry_run: bool) -> Preparation:
        raise RefusedError(f"{self._program} cannot prepare {vm.name}. Give it room in its hypervisor.")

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
            uuid=node.system_uuid.lower(),
            size=size,
            next_start=size,
            host=answer.host or "",
            host_free_memory=answer.host_free_memory_bytes if answer.host else None,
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
        called = f"`{self._program} {action}`"
        try:
            done = program.run(
                [*self._entry.command, action],
                msgspec.json.encode(request),
                directory=self._entry.directory,
                timeout=timeout,
                read=action == "get",
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            if getattr(error, "filename", None) == self._entry.directory:
                raise InputError(f"directory: {self._entry.directory}: {cause}. Name a folder.") from None
            raise InputError(f"command: {self._program}: {cause}. Name a program that can be run.") from None
        if len(done.output) > program.MOST_OUTPUT:
            raise MachineError(f"{called} printed over {human_bytes(program.MOST_OUTPUT)}. {_MUST_PRINT}")
        if done.status == 0:
            return done.output
        # A `set` that was killed could not withdraw what it had asked for.
        killed = done.status is None or done.status < 0
        kind = UnfinishedError if killed and action == "set" else MachineError
        if done.status is None:
            raise kind(f"{called} did not end in {timeout:g} s.")
        reason = printable(" ".join(done.errors.decode(errors="replace").split())[-500:]).rstrip(".")
        raise kind(f"{called} failed: {reason or f'status {done.status}'}.")


def _identity(machine: MachineRef) -> NodeIdentity:
    return msgspec.json.decode(machine.id, type=NodeIdentity)


connect = CommandDriver
