"""What a decision to restart the kubelet rests on, beside the sizes."""

from dataclasses import dataclass
from typing import Literal

from hotplug.model.checkpoints import Repair
from hotplug.model.kubelet import KubeletConfig

RESTART_UNIT = "hotplug-restart.service"

RestartTrigger = Literal["later", "now", "asked"]
"""With restart_kubelet set: once the size has settled, or at once. Or, set or not, because a person asked."""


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
