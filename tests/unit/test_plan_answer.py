import hashlib
import zlib

import pytest

from hotplug.model.changes import Change
from hotplug.model.errors import HotplugError
from hotplug.model.plan_request import PlanAnswer
from hotplug.model.preview import Counts, Preview, Sizes
from hotplug.model.stored import decode, encode

RAISE = Change("node", "n", "capacity.cpu", "2", "3")


def preview_of(containers):
    names = [f"shop/web-{hashlib.sha256(b'%d' % n).hexdigest()[:15]}/app" for n in range(containers)]
    changes = (RAISE, *(Change("container", name, "oom_score_adj", 900, 950) for name in names))
    sizes = dict.fromkeys(("actual", "supposed", "stale", "advertised", "target"))
    return Preview(
        node="n",
        summary="",
        what_if=True,
        sizes=Sizes(**sizes, allocatable={}, target_allocatable={}),
        counts=Counts(changes=len(changes)),
        changes=changes,
    )


@pytest.mark.parametrize(("containers", "cut"), [(500, False), (20_000, True)])
def test_answer_is_bounded_and_keeps_its_counts_and_the_nodes_changes(containers, cut):
    whole = preview_of(containers)
    text = encode(PlanAnswer.of("id", whole))
    read = decode(text, PlanAnswer).preview()
    assert len(text) < 32 * 1024
    assert (read.truncated, read == whole) == (cut, not cut)
    assert (read.counts.changes, read.changes[0]) == (containers + 1, RAISE)


@pytest.mark.parametrize(
    "packed", [b"", b"garbage", zlib.compress(b"{}"), zlib.compress(b" " * (8 << 20))], ids=len
)
def test_unreadable_answer_is_an_error(packed):
    with pytest.raises(HotplugError, match="cannot be read"):
        PlanAnswer(version=1, id="id", packed=packed).preview()
