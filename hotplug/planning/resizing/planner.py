"""What the phases of a resize share: ways to read the machine and to ask the daemon, none of which waits.

Each gives its answer if the snapshot has it. Otherwise it plans the step that will bring the answer, and
gives None. The phase then returns, and the next pass comes to the same place again.
"""

from dataclasses import replace

from msgspec import structs

from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.request import ANSWER_SECONDS, Request, Response, Verb
from hotplug.model.resize import RefusedError, ResizeError, ResizePhase, ResizeReason
from hotplug.model.state import State
from hotplug.model.vm import (
    HypervisorError,
    LapsedError,
    LoginRefusedError,
    MachineError,
    SizeChangedError,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmSize,
)
from hotplug.planning.resizing.options import Options
from hotplug.planning.resizing.snapshot import CallResult, PhaseProgress, ResizeSnapshot
from hotplug.planning.resizing.steps import AbandonCall, Call, Change, Read, Save, Say, Step

PING = Request(verb=Verb.ONLINE, dry_run=True)
"""It changes nothing. The answer proves the daemon alive, and comes with a state that is not damped."""
_FRESH_SECONDS = 5
_CALL_GRACE = 60
"""How long a call may outlast its own timeout. Not every hypervisor's library has one."""
_POLLS_TO_READ = 12
"""How long another command is given to read its answer."""


def reason_of(error: HotplugError) -> ResizeReason:
    if isinstance(error, ResizeError):
        return error.reason
    if isinstance(error, MachineError):
        return ResizeReason.MACHINE_FAILED
    return ResizeReason.HYPERVISOR_FAILED if isinstance(error, HypervisorError) else ResizeReason.REFUSED


class Planner:
    def __init__(self, snapshot: ResizeSnapshot, options: Options) -> None:
        self.snapshot, self.options, self.elapsed = snapshot, options, snapshot.elapsed
        self.progress = replace(snapshot.progress, within=replace(snapshot.progress.within))
        self.steps: list[Step] = []
        """Those that follow the write."""
        self.to_send: Request | None = None
        self.calling = snapshot.running is not None
        self._take_result()

    @property
    def node(self) -> Node:
        assert self.snapshot.node
        return self.snapshot.node

    @property
    def state(self) -> State:
        state = self.node.current_state
        if not state or state.boot != self.progress.boot:
            raise ResizeError(f"{self.node.name} has rebooted. Run the same command again once it is Ready.")
        return state

    @property
    def waited(self) -> float:
        """The seconds spent in this phase."""
        return self.elapsed - self.progress.within.entered

    def enter(self, phase: ResizePhase) -> None:
        self.progress.phase, self.progress.within = phase, PhaseProgress(entered=self.elapsed)
        self.progress.active_at, self.progress.asking_since = self.elapsed, None

    def say(self, text: str) -> None:
        self.steps.append(Say(text))

    def warn(self, *warnings: str) -> None:
        self.progress.warnings = tuple(dict.fromkeys(self.progress.warnings + warnings))

    def note_error(self, error: HotplugError) -> None:
        self.progress.errors += (error,)

    def stop_if_cancelled(self) -> None:
        if self.snapshot.cancelled:
            reason = ResizeReason.INTERRUPTED if self.progress.touched else ResizeReason.CANCELLED
            why = self.snapshot.cancel_cause
            raise ResizeError(f"the resize was cancelled{f', as {why}' if why else ''}.", reason)

    # The machine

    def machine(self, *, fresh: bool = False) -> VirtualMachine | None:
        """The machine as it was read after the last change. A `fresh` reading is only seconds old.

        Raises HotplugError once it has been unreadable for a while.
        """
        progress = self.progress
        if self.calling or not progress.found:
            return None
        if progress.read_at is not None and not (fresh and self.elapsed - progress.read_at > _FRESH_SECONDS):
            return progress.vm
        if error := progress.read_error:
            hopeless = isinstance(error, LoginRefusedError) or not isinstance(error, HypervisorError)
            if hopeless or self.elapsed - progress.unreadable_since > self.options.settle:
                raise self._unreadable(error)
        if self.elapsed >= progress.next_read:
            self._call(Read(progress.found.hypervisor, progress.found.machine))
        return None

    def change(self, vm: VirtualMachine, change: VmChange, *, timeout: float) -> None:
        assert self.progress.found
        self._call(Change(self.progress.found.hypervisor, vm, change, timeout))

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        assert self.progress.found
        self._call(Save(self.progress.found.hypervisor, vm, size))

    def _call(self, call: Call) -> None:
        self.steps.append(call)
        self.calling, self.progress.active_at = True, self.elapsed

    def _unreadable(self, error: HotplugError) -> HotplugError:
        if not self.progress.touched:
            return RefusedError(str(error), reason_of(error)) if isinstance(error, HypervisorError) else error
        made = self.progress.within.made
        cause = made.error if made and made.error else error
        self.progress.after = None
        return ResizeError(f"{cause} The machine's size is not known.", reason_of(error))

    def _take_result(self) -> None:
        result, progress = self.snapshot.result or self._give_up_on_call(), self.progress
        if result is None:
            return
        progress.active_at = self.elapsed
        if not isinstance(result.call, Read):
            # A call that succeeds proves little, and one that fails may be half done.
            progress.read_at = progress.after = None
            progress.within.made = None if isinstance(result.error, LapsedError) else result
            progress.touched |= not isinstance(result.error, SizeChangedError)
        elif result.vm:
            progress.vm, progress.after = result.vm, result.vm.size
            progress.read_at, progress.read_error = self.elapsed, None
        else:
            if progress.read_error is None:
                progress.unreadable_since = self.elapsed
            progress.read_at, progress.read_error = None, result.error
            progress.next_read = self.elapsed + 10 * self.options.poll

    def _give_up_on_call(self) -> CallResult | None:
        if not self.snapshot.running:
            return None
        call, seconds = self.snapshot.running
        allowed = _CALL_GRACE if isinstance(call, Read) else self.options.timeout + _CALL_GRACE
        if seconds <= allowed:
            return None
        self.steps.append(AbandonCall())
        self.calling = False
        kind = MachineError if isinstance(call, Read) else UnfinishedError
        return CallResult(call, error=kind(f"{call.hypervisor} has given no answer in {allowed:g} s."))

    # The daemon

    def ask(self, request: Request) -> Response | None:
        """The daemon's final answer. Raises ResizeError if it gives none in time."""
        sent = self.progress.request
        if not (sent and (sent.verb, sent.dry_run) == (request.verb, request.dry_run)):
            self.send(request)
        elif response := self._answer():
            return response
        elif not self.node.has_request(sent.id):  # another's has taken its place
            self.send(request)
        return None

    def _answer(self) -> Response | None:
        """The final answer to the request that it has sent, which it then no longer awaits."""
        progress, response = self.progress, self.state.response
        assert progress.request
        if not (response and response.id == progress.request.id):
            self.require_answer_within(ANSWER_SECONDS)
            return None
        if not response.done:
            self.require_answer_within(ANSWER_SECONDS + self.options.timeout)
            return None
        progress.request, progress.asking_since, progress.active_at = None, None, self.elapsed
        return response

    def require_answer_within(self, seconds: float) -> None:
        if self._asking_for() > seconds:
            message = f"hotplug on {self.node.name} does not answer. Run `hotplug doctor` there."
            raise RefusedError(message, ResizeReason.DAEMON_SILENT)

    def send(self, request: Request) -> Request | None:
        """The request as it is sent. None if it must wait for another command's turn to end."""
        progress, other, response = self.progress, self.other_request(), self.state.response
        if other and request.verb is not Verb.ABORT_SHRINK:
            answered = response is not None and response.id == other.id and response.done
            if not answered and self._asking_for() > ANSWER_SECONDS:
                message = f"another hotplug is at work on {self.node.name}. Try again shortly."
                raise RefusedError(message, ResizeReason.BUSY)
            if not answered or self._asking_for() < _POLLS_TO_READ * self.options.poll:
                return None
        progress.requests_sent += 1
        named = structs.replace(request, id=f"{self.snapshot.holder}-{progress.requests_sent}")
        progress.request = self.to_send = named.addressed(boot=self.node.boot, now=self.snapshot.now)
        progress.asking_since = progress.active_at = self.elapsed
        return progress.request

    def other_request(self) -> Request | None:
        """The Node's request, unless it is this resize's or that of the resize which it has taken over."""
        request, inherited = self.node.request, self.progress.inherited
        if request is None or request.id.startswith(self.snapshot.holder):
            return None
        if inherited and request.id in (inherited.status.request, inherited.status.shrink):
            return None
        return request

    def _asking_for(self) -> float:
        if self.progress.asking_since is None:
            self.progress.asking_since = self.elapsed
        return self.elapsed - self.progress.asking_since
