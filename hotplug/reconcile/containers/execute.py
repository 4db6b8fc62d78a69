"""Takes the steps of a plan for the containers: one at a time, in their order, deciding nothing.

A step that fails holds up no other, and nothing here waits or tries again. It only says what became of each
step, so a pass can be cut off anywhere, and picking up is just the next pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import assert_never

from hotplug.model.errors import HotplugError
from hotplug.planning.containers.outcome import StepResults
from hotplug.planning.containers.steps import (
    Call,
    ContainerStep,
    SaveGivenValues,
    SetUnitLimits,
    Step,
    UpdateContainer,
    WriteLimits,
    WriteScores,
)
from hotplug.reconcile.records import Records
from hotplug.runtime.containers import Containers, OutdatedStepError


@dataclass(frozen=True, kw_only=True, slots=True)
class ContainerIO:
    records: Records
    containers: Containers
    may_go_on: Callable[[], bool]
    """Asked after each call to the runtime or systemd, so every pass makes at least one."""


def execute(steps: Sequence[Step], io: ContainerIO) -> StepResults:
    results = StepResults()
    for step in steps:
        if isinstance(step, SaveGivenValues):
            io.records.given.save(step.boot, step.given)
            if step.required and io.records.given.failure:
                results.unrecorded = True
                break
            continue
        try:
            _take(step, io.containers)
            results.succeeded.append(step)
        except OutdatedStepError:
            results.outdated.add(step.container.id)
        except HotplugError as error:
            results.failed.append((step, str(error)))
        if isinstance(step, Call) and not io.may_go_on():
            break
    return results


def _take(step: ContainerStep, containers: Containers) -> None:
    match step:
        case WriteScores():
            containers.write_scores(step)
        case WriteLimits():
            containers.write_limits(step)
        case SetUnitLimits():
            containers.set_unit_limits(step)
        case UpdateContainer():
            containers.update(step)
        case _:
            assert_never(step)
