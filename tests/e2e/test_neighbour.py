"""The daemon beside a controller that writes the Node's annotations and taints as fast as it can."""

import threading
import time
from contextlib import contextmanager
from itertools import pairwise

from tests.e2e.api import NODE, ApiError
from tests.e2e.fences import assert_fenced
from tests.e2e.lab import fence

BEAT = "example.com/beat"


def beats(node):
    """The neighbour's count, as its annotation and its taints have it."""
    taints = [each["value"] for each in node["spec"].get("taints", ()) if each["key"] == BEAT]
    return node["metadata"]["annotations"].get(BEAT), taints


@contextmanager
def neighbour(lab):
    stop, written = threading.Event(), []

    def write(count):
        node = lab.node()
        taints = [each for each in node["spec"].get("taints", ()) if each["key"] != BEAT]
        taints += [{"key": BEAT, "value": count, "effect": "PreferNoSchedule"}] if count else []
        metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {BEAT: count}}
        try:
            lab.api.patch(NODE, {"metadata": metadata, "spec": {"taints": taints}})
        except ApiError as error:
            assert error.status == 409  # noqa: PT017
            return False
        return True

    def run():
        while not stop.wait(0.05):
            if write(str(len(written))):
                written.append(time.monotonic())

    thread = threading.Thread(target=run)
    thread.start()
    try:
        lab.wait_for("the neighbour", lambda: written)
        yield written
    finally:
        stop.set()
        thread.join()
        lab.wait_for("the neighbour to leave", lambda: write(None))


def test_a_raise_a_lift_a_loss_and_its_condition_land_beside_a_busy_neighbour(lab):
    lab.start_daemon()
    with neighbour(lab) as written, lab.record_node() as node:
        cpu = lab.add_cpu()
        lab.wait_size(3)
        lab.wait_open()
        began = time.monotonic()
        lab.set_cpu(cpu, online=False)
        lab.wait_size(2)
        lab.wait_condition("HotUnplugDetected", "True")
        print(f"the loss took {time.monotonic() - began:.1f} s")
        lab.set_cpu(cpu, online=True)
        lab.wait_size(3)
        lab.wait_open()
        lab.wait_condition("HotUnplugDetected", "False")
        lab.wait_status_writes(2)
        print(f"the neighbour wrote {len(written) / (written[-1] - written[0]):.1f} times a second")

    assert node.capacity("cpu") == ["2", "3", "2", "3"]
    assert_fenced(node.versions, next(filter(None, map(fence, node.versions))))
    counts = [beats(each) for each in node.versions]
    assert all(taints == [count] for count, taints in counts)
    assert all(int(old[0]) <= int(new[0]) for old, new in pairwise(counts))
