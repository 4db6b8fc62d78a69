"""On the real node, by the chart: from a pod's creation to its binding on a full node, with spare room."""

from tests.bench.lab_autoscale import scratch_chart
from tests.bench.results import Series, at_most
from tests.e2e.autoscaler import autoscaler_values, build_autoscaler_image, libvirt_for_pods
from tests.e2e.spare_room import POD_MEMORY, apply_pool, arrive, fill_up

PODS = 5


def measure(lab):
    with scratch_chart(lab) as (chart, folders), libvirt_for_pods(lab):
        chart.install(autoscaler=autoscaler_values(chart, build_autoscaler_image(folders)))
        chart.wait_serving()
        chart.pod("autoscaler")
        fill_up(lab)
        apply_pool(lab)
        without = [arrive(lab, f"waits-{number}", room=0) for number in range(PODS)]
        apply_pool(lab, spare={"memory": str(POD_MEMORY)})
        spared = [arrive(lab, f"spared-{number}", room=POD_MEMORY)[0] for number in range(PODS)]
    baseline = Series("with none", [seconds for seconds, waited in without if waited], "s")
    return [
        at_most(1, Series("From a pod's creation to its binding, with spare room", spared, "s"), baseline)
    ]
