"""How `plan` asks a daemon from afar, and how the daemon answers.

The question and the answer have an annotation each, apart from the request and the state. So a dry run cannot
take the place of a shrink's request, wipe its response, or have to wait for it. The answer is compressed and
bounded, as every watcher of the Node receives it, and all of a Node's annotations share 256 KiB.
"""

import zlib

import msgspec

from hotplug.model.errors import HotplugError, InputError
from hotplug.model.hold import PREFIX
from hotplug.model.preview import Preview
from hotplug.model.quantity import KIB, MIB, Amount
from hotplug.model.stored import Stored, decode, encode
from hotplug.model.text import printable

PLAN_REQUEST, PLAN = f"{PREFIX}plan-request", f"{PREFIX}plan"
VERSION = 1
_MOST_PACKED = 23 * KIB
"""In base64, and with its envelope, that is under 32 KiB."""
_MOST_UNPACKED = 4 * MIB


class PlanRequest(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int
    id: str
    cpus: Amount | None = None
    memory: Amount | None = None


class PlanAnswer(Stored, frozen=True, kw_only=True):
    version: int
    id: str
    packed: bytes = b""
    """A Preview, as JSON under zlib."""
    error: str = ""
    bad_input: bool = False

    @classmethod
    def of(cls, request_id: str, preview: Preview) -> "PlanAnswer":
        most = preview.counts.changes + len(preview.kept) + len(preview.skipped) + len(preview.unchanged)
        while True:
            text = encode(preview).encode()
            packed = zlib.compress(text)
            if len(packed) <= _MOST_PACKED and len(text) <= _MOST_UNPACKED:
                return cls(version=VERSION, id=request_id, packed=packed)
            if not most:
                raise HotplugError(
                    "the plan is too large for the Node. Run `hotplug plan` on the node itself."
                )
            most = most * 3 // 4
            preview = preview.cut_to(most)

    @classmethod
    def of_error(cls, request_id: str, error: HotplugError) -> "PlanAnswer":
        bad_input = isinstance(error, InputError)
        return cls(version=VERSION, id=request_id, error=printable(error), bad_input=bad_input)

    def preview(self) -> Preview:
        """Raises the daemon's error, if that is what it answered."""
        if self.error:
            raise (InputError if self.bad_input else HotplugError)(self.error)
        try:
            text = zlib.decompressobj().decompress(self.packed, _MOST_UNPACKED)
        except zlib.error:
            text = b""
        preview = decode(text, Preview) if self.version == VERSION else None
        if preview is None:
            raise HotplugError(
                "the daemon's answer cannot be read. Upgrade hotplug here to the node's version."
            )
        return preview


class _Header(msgspec.Struct):
    id: str


def id_of(text: str) -> str | None:
    """The ID of a question or an answer, of whatever version. None if it is garbled."""
    header = decode(text, _Header)
    return header.id if header and len(header.id) <= 64 else None


def decode_plan_request(text: str) -> PlanRequest:
    request = decode(text, PlanRequest)
    if not (request and request.version == VERSION):
        raise HotplugError("the node's hotplug is too old for this question. Upgrade it there.")
    return request
