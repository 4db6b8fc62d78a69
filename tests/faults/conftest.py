from pathlib import Path

import pytest

# The threads of a killed daemon end by SystemExit, which only pytest takes for a failure.
_KILLED = pytest.mark.filterwarnings(
    r"ignore:(?s).*raise Killed:pytest.PytestUnhandledThreadExceptionWarning"
)


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(_KILLED)
