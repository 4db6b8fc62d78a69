"""Giving a machine room to grow, from its next start on."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class Headroom:
    """The least that a machine should be able to grow to. None leaves that resource alone."""

    max_cpus: int | None = None
    max_memory_bytes: int | None = None
    guest_doubt: str = ""
    """Why the guest is not known to bring hot-pluggable memory online at boot, with the cure."""
    guest_onlines_late: bool = False
    """It is not the guest's kernel that does so, but a program."""


@dataclass(frozen=True, slots=True)
class SettingChange:
    setting: str
    before: str | None
    after: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Preparation:
    changes: tuple[SettingChange, ...] = ()
    by_hand: bool = False
    """The hypervisor takes them only while the machine is off, so the commands have to make them."""
    commands: tuple[str, ...] = ()
    """Those that power-cycle the machine."""
    notes: tuple[str, ...] = ()
    """Sentences on what could not be checked."""
    boot_memory_bytes: int | None = None
    """All that stays boot memory, where the changes turn the rest into DIMMs."""
