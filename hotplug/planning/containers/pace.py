"""How long a pass over the containers may wait, work and keep quiet.

The daemon has a next pass to leave things to. A command has none, so it waits for everything and reports
everything. Both run the same loop, and only these figures differ.
"""

import math
from dataclasses import dataclass
from typing import Self

from hotplug.model.settings import Settings

_LONGEST_TURN = 10
_LONGEST_SILENCE = 0.5


@dataclass(frozen=True, kw_only=True, slots=True)
class Pace:
    read_wait: float
    """The seconds without an answer after which a snapshot stops waiting for new containers' statuses."""
    turn: float
    """The seconds after which a pass begins no further call, so that new processes can have their scores."""
    grace: float
    """The seconds that a problem must last to be reported, unless it is a failure."""

    @classmethod
    def of_daemon(cls, settings: Settings) -> Self:
        turn = min(settings.cri_timeout, _LONGEST_TURN)
        return cls(read_wait=min(turn / 2, _LONGEST_SILENCE), turn=turn, grace=turn / 2)

    @classmethod
    def of_command(cls) -> Self:
        return cls(read_wait=math.inf, turn=math.inf, grace=0)
