"""What a decision to restart the kubelet rests on, beside the sizes."""

from dataclasses import dataclass
from typing import Literal

from hotplug.model.checkpoints import Repair
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.state import Restart
from hotplug.model.stored import Stored

RESTART_UNIT = "hotplug-restart.service"

RestartTrigger = Literal["later", "now", "asked"]
"""With restart_kubelet set: once the size has settled, or at once. Or, set or not, because a person asked."""


class RestartRecord(Stored, frozen=True, kw_only=True):
    """How the last restart of this boot has gone. The next pass copies that into the Node's state."""

    last: Restart | None = None
    withdrawn: bool = False
    """Its unit found the node changed, and left the kubelet alone."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RestartPreflight:
    """What a restart would meet."""

    config: KubeletConfig
    """As the files are now, which may not be how the running kubelet found them."""
    repair: Repair
    repairs_at_start: bool = False
    asked: bool = False
    settled: bool = False
    under_way: bool = False
    reaches_systemd: bool = True
