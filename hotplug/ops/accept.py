"""Take the machine as it is to be normal."""

from hotplug.model.request import Request, Verb
from hotplug.ops.requests import RequestClient
from hotplug.planning.sizes.rules import Loss


def accept_size(requests: RequestClient) -> tuple[Loss, tuple[str, ...]]:
    """What was lost, and any warnings."""
    answer = requests.send(Request(verb=Verb.ACCEPT))
    answer.raise_failure()
    return Loss(answer.response.parts.cpus, answer.response.memory or 0), answer.response.warnings
