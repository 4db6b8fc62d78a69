"""Write a request on the Node, and wait for the daemon's state to answer. It works alike from a laptop."""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

from msgspec import structs

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.host.clock import Clock
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.node import Node, NodePatch
from hotplug.model.request import ANSWER_SECONDS, REQUEST, Phase, Request, Response, Verb
from hotplug.model.settings import Settings
from hotplug.model.stored import encode

_POLLS_TO_READ = 12
Say = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Answer:
    node: Node
    response: Response

    @property
    def shrink_stands(self) -> bool:
        shrink = self.node.current_state.shrink if self.node.current_state else None
        return shrink is not None and shrink.ready and shrink.deadline == self.response.deadline

    def raise_failure(self) -> None:
        if self.response.error:
            raise (InputError if self.response.bad_input else HotplugError)(self.response.error)


class RemoteRequests:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        clock: Clock | None = None,
    ) -> None:
        self._cluster, self._settings, self._clock = cluster, settings, clock or Clock()

    @property
    def is_remote(self) -> bool:
        return True

    @property
    def unattended(self) -> bool:
        """Whether this process must make the passes itself."""
        return False

    def send(
        self, request: Request, *, say: Say = lambda _: None, check: Callable[[], None] = lambda: None
    ) -> Answer:
        """A shrink that is interrupted while it is being prepared is undone. `check` may raise to do so."""
        request = self._addressed(request, self._cluster.fetch_node())
        if answer := self._answer_without_writing(request):
            return answer
        with self._exclusive(request):
            self._let_last_answer_be_read()
            self._cluster.update(lambda node: self._posting(node, request))
            try:
                answer = self._await(request, say, check)
            except BaseException:
                if request.prepares_shrink:
                    self._undo(request, say)
                raise
            finally:
                with suppress(HotplugError):  # left there, it is answered once and then ignored
                    self._cluster.update(lambda node: _withdrawal(node, request))
        if request.prepares_shrink and not answer.response.error and not answer.shrink_stands:
            raise HotplugError("the shrink was prepared, but has ended since. Unplug nothing, and try again.")
        return answer

    def _let_last_answer_be_read(self) -> None:
        for _ in range(_POLLS_TO_READ):
            node = self._cluster.fetch_node()
            if not (node.request and (response := _response_to(node.request, node)) and response.done):
                return
            self._clock.sleep(self._settings.retry_min / 2)

    def _addressed(self, request: Request, node: Node) -> Request:
        named = structs.replace(request, id=request.id or new_id())
        return named.addressed(boot=node.boot, now=self._clock.now())

    def _answer_without_writing(self, request: Request) -> Answer | None:
        return None

    def _exclusive(self, request: Request) -> AbstractContextManager[None]:
        return nullcontext()

    def _posting(self, node: Node, request: Request) -> NodePatch:
        state, other = node.current_state, node.request
        if self.is_remote and not state:
            raise HotplugError(
                f"hotplug has not run on {node.name} since it booted. Run `hotplug install` there."
            )
        if state and (self.is_remote or state.daemon) and not state.takes_requests:
            raise HotplugError(
                f"no daemon that takes requests has run on {node.name}. Upgrade it, with `hotplug install`."
            )
        if other and other.id != request.id and request.verb is not Verb.ABORT_SHRINK and not self.unattended:
            response = _response_to(other, node)
            if not response.done if response else other.sent_at + ANSWER_SECONDS > self._clock.now():
                raise HotplugError(f"another hotplug is at work on {node.name}. Try again shortly.")
        return NodePatch(annotations={REQUEST: encode(request)})

    def _await(self, request: Request, say: Say, check: Callable[[], None]) -> Answer:
        began, last = self._clock.uptime(), None
        patience = 3 * self._settings.fence_timeout
        if request.verb is Verb.PREPARE_SHRINK:
            patience += request.timeout
        while True:
            waited = self._clock.uptime() - began
            node = self._look(request, patient=waited < ANSWER_SECONDS + patience)
            response = _response_to(request, node) if node else last
            for line in response.progress[len(last.progress) if last else 0 :] if response else ():
                say(line)
            if node and response and response.done:
                return Answer(node, response)
            if node and not node.has_request(request.id):
                shrink = node.current_state.shrink if node.current_state else None
                if request.prepares_shrink and not (shrink and shrink.ready and shrink.deadline):
                    raise HotplugError("the shrink was aborted while it was being prepared.")
                raise HotplugError(
                    "another request, or a reboot, took this one's place. See `hotplug status`."
                )
            if waited > ANSWER_SECONDS + (patience if response or last else 0):
                raise HotplugError(
                    f"hotplug on {self._cluster.node_name} does not answer. Run `hotplug doctor` there."
                )
            check()
            if not response or response == last:
                self._clock.sleep(self._settings.retry_min / 2)
            last = response or last

    def _look(self, request: Request, *, patient: bool) -> Node | None:
        """None while the API server is away, which a daemon at work may well outlast."""
        try:
            return self._cluster.fetch_node()
        except ApiError as error:
            if error.status in (401, 403, 404) or not patient:
                raise
            return None

    def _undo(self, request: Request, say: Say) -> None:
        try:
            node = self._cluster.fetch_node()
            response = _response_to(request, node)
            replaced = node.request is not None and node.request.id != request.id
            if response and response.phase != Phase.SETTLING and not response.error and not replaced:
                self.send(Request(verb=Verb.ABORT_SHRINK)).raise_failure()
                say("Everything that hotplug had changed is put back.")
        except HotplugError as error:
            say(f"Could not put everything back ({error}) Run `hotplug shrink abort`.")


def new_id() -> str:
    return secrets.token_hex(6)


def _response_to(request: Request, node: Node) -> Response | None:
    response = node.current_state.response if node.current_state else None
    return response if response and response.id == request.id else None


def _withdrawal(node: Node, request: Request) -> NodePatch:
    return NodePatch(annotations={REQUEST: None} if node.has_request(request.id) else {})
