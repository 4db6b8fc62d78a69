from hotplug.model.state import SizeHistory
from hotplug.planning.sizes.history import remember

KUBELET = {"memory": 100, "swap": 0}


def test_the_history_is_bounded_and_keeps_what_is_in_use():
    history = SizeHistory()
    for memory in range(1, 51):
        history = remember(history, KUBELET, {"memory": memory, "swap": 7})
    assert history == SizeHistory(memory=(100, 44, 45, 46, 47, 48, 49, 50), swap=(0, 7))


def test_a_size_that_comes_back_changes_nothing():
    history = SizeHistory(memory=(100, 200), swap=(0,))
    assert remember(history, KUBELET) == history
