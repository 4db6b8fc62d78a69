import pytest

from tests.e2e.plugin import TIMEOUT, lab, lab_lock, register_markers  # noqa: F401


def pytest_configure(config):
    register_markers(config)


def pytest_collection_modifyitems(items):
    for item in items:
        if "lab_lock" in item.fixturenames:
            item.add_marker(TIMEOUT, append=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "lab" in getattr(item, "funcargs", {}):
        report.sections.append(("the lab", item.funcargs["lab"].describe()))
    return report
