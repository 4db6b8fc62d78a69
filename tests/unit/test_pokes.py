"""How often the witness is poked, on a fake clock."""

from dataclasses import replace

import pytest

from hotplug.model.settings import Settings
from hotplug.model.witness import Volume
from hotplug.planning.node.pokes import Question, plan_poke

OLD, NEW = {"cpu": 1800, "memory": 1 << 30}, {"cpu": 2800, "memory": 1 << 30}


def play(*, hears_at, answers_after=0.15, seconds):
    """Gives the times of the pokes, and the time and the plan at which it ended."""
    question, now, pokes = Question(id="q", allocatable=NEW, asked_at=0), 0.0, []
    volume = Volume(namespace="n", name="p", poke="", allocatable=OLD)
    while True:
        if pokes and volume.poke != question.last_poke and now >= pokes[-1] + answers_after:
            read_at = pokes[-1] + answers_after
            volume = replace(volume, poke=question.last_poke, allocatable=NEW if read_at >= hears_at else OLD)
        plan = plan_poke(question, volume, now, Settings())
        if plan.requeue_after is None or now > seconds:
            return pokes, now, plan
        if plan.poke:
            question = replace(question, pokes=question.pokes + 1, poked_at=now)
            pokes.append(now)
        now += plan.requeue_after


def test_a_prompt_kubelet_takes_one_poke_whose_answer_is_seen_at_once():
    pokes, ended, plan = play(hears_at=0, seconds=60)
    assert (pokes, plan.proof.by) == ([0], "witness")
    assert ended < 0.17


@pytest.mark.parametrize("lag", [0.2, 4, 25])
def test_a_late_kubelet_is_found_to_agree_soon_after_it_does(lag):
    _, ended, plan = play(hears_at=lag, seconds=60)
    assert plan.proof.by == "witness"
    assert lag <= ended < 1.4 * lag + 0.2


@pytest.mark.parametrize(
    ("answers_after", "reason"), [(0.15, "WitnessDisagrees"), (float("inf"), "WitnessNotRefreshed")]
)
def test_a_witness_that_never_agrees_ends_up_poked_once_in_five_minutes(answers_after, reason):
    pokes, _, plan = play(hears_at=float("inf"), answers_after=answers_after, seconds=7200)
    assert (plan.proof.by, plan.proof.reason) == ("marker", reason)
    assert sum(time < 3600 for time in pokes) < 45
    assert 11 <= sum(time >= 3600 for time in pokes) <= 12


def test_figures_that_were_written_before_the_question_confirm_nothing():
    volume = Volume(namespace="n", name="p", poke="earlier-1", allocatable=NEW)
    assert plan_poke(Question(id="q", allocatable=NEW, asked_at=0), volume, 0, Settings()).poke
