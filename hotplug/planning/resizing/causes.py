"""Why a resize has failed, in words that may stand in an Event or on the Node."""

from hotplug.model.errors import HotplugError
from hotplug.model.resize import RefusedError, ResizeError, ResizeReason
from hotplug.model.text import printable
from hotplug.planning.resizing.matching import NoMachineError
from hotplug.planning.resizing.troubles import trouble_of

_LONGEST = 400
_OF_HYPERVISORS = (
    ResizeReason.HYPERVISOR_FAILED,
    ResizeReason.MACHINE_FAILED,
    ResizeReason.MACHINE_NOT_FOUND,
)


def public_cause(error: HotplugError) -> str:
    if isinstance(error, NoMachineError):
        return error.brief
    if not isinstance(error, ResizeError) or error.reason in _OF_HYPERVISORS:
        return trouble_of(error)
    if error.reason is ResizeReason.API_FAILED:
        return "the API server has failed or refused its requests."
    # Only a check's own refusal is known to be in our words. Any other may quote a driver.
    is_quoting = error.reason is ResizeReason.REFUSED and not isinstance(error, RefusedError)
    return trouble_of(error) if is_quoting else printable(error, _LONGEST)
