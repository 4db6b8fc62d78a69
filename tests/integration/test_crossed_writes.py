def test_kubelet_write_that_crosses_a_wider_hold_teaches_no_wrong_figures(rig):
    rig.machine.plug_cpus(1)
    rig.run("run --once")
    # The kubelet patches only what differs in its copy of the Node, which may be a moment old.
    in_flight = {"status": {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "1800m"}}}
    rig.machine.plug_memory("2Gi")
    rig.run("run --once")
    hold = rig.api.annotations["hotplug.internal/stale"]

    rig.api.patch_node("sim", in_flight, agent="kubelet", status=True)
    assert rig.capacity("cpu") == "2"
    rig.run("run --once")
    assert rig.api.annotations["hotplug.internal/stale"] == hold

    rig.node.kubelet.step()
    assert rig.node.differences() == []
    assert len(rig.capacities("memory")) == 2
