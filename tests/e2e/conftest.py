import dataclasses

import pytest

from tests.e2e.account import grant  # noqa: F401
from tests.e2e.chart import chart, image  # noqa: F401
from tests.e2e.machine import Variant
from tests.e2e.plugin import TIMEOUT, lab, lab_lock, register_markers  # noqa: F401


def pytest_configure(config):
    register_markers(config)


def pytest_collection_modifyitems(items):
    for item in items:
        if "lab_lock" in item.fixturenames and not item.get_closest_marker("timeout"):
            item.add_marker(TIMEOUT, append=False)
    # Changing the variant costs a boot, so each one's tests run together, the default one's first.
    items.sort(key=variant_of)


def variant_of(item):
    marker = item.get_closest_marker("lab")
    options = marker.kwargs if marker else {}
    default = dataclasses.asdict(Variant())
    return [(key, options[key]) for key in default if options.get(key, default[key]) != default[key]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "lab" in getattr(item, "funcargs", {}):
        report.sections.append(("the lab", item.funcargs["lab"].describe()))
    return report
