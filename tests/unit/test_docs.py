import re
from pathlib import Path

import pytest

from hotplug import __version__
from hotplug.model.node import Reason

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "tests/e2e/nodelab/README.md"]


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_readme_gives_the_manuals_commands_for_this_version():
    build, install = blocks("README.md")[3:5]
    push, manuals = blocks("docs/how-to/chart.md")[:2]
    assert (build.endswith(push), install) == (True, manuals)
    assert set(re.findall(r"\d+\.\d+\.\d+", push)) == {__version__}


def test_runbook_has_every_reason_in_order_of_rank():
    listed = re.findall(r"^\| `([A-Z]\w+)` \|", (ROOT / "docs/how-to/operating.md").read_text(), re.M)
    assert listed == [*Reason, "ResourcesLost", "NothingLost"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
