"""What a check finds, and the one verdict that follows from all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hotplug.model.state import Verdict


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "warn", "fail", "skip"]
    """`fail` keeps a hot-add from the scheduler. `skip` is a check that depends on one that failed."""
    detail: str
    cure: str = ""
    proviso: str = ""
    """What a warning adds to "A hot-add will reach the scheduler"."""


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    finding: Finding


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def warn(detail: str, cure: str, *, proviso: str = "") -> Finding:
    return Finding("warn", detail, cure, proviso)


def fail(detail: str, cure: str) -> Finding:
    return Finding("fail", detail, cure)


def skip(detail: str) -> Finding:
    return Finding("skip", detail)


def verdict_of(checks: Sequence[Check]) -> Verdict:
    findings = [check.finding for check in checks]
    if failed := [each for each in findings if each.status == "fail"]:
        message = f"A hot-add will not reach the scheduler: {failed[0].detail}"
        others = [check.name for check in checks if check.finding.status == "fail"][1:]
        rest = f" Then see {', '.join(others)} in `hotplug doctor`." if others else ""
        return Verdict(False, message, failed[0].cure + rest)
    partial = [each for each in findings if each.proviso]
    provisos = ", and ".join(dict.fromkeys(each.proviso for each in partial))
    message = f"A hot-add will reach the scheduler{', ' if partial else ''}{provisos}."
    return Verdict(True, message, " ".join(each.cure for each in partial))
