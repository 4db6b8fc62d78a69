"""Things that die in the middle of a resize."""

import shlex

from tests.e2e import expected, oracle, pods

KUBEPODS = "/sys/fs/cgroup/kubepods.slice"


def on_first_change(lab, files, command):
    """Runs a command in the guest the moment one of the files changes."""
    read = "".join(f"$(<{file})" for file in files)
    script = f"""before={read}; touch /run/lab-armed
        while [[ {read} = "$before" ]]; do read -rt 0.01 <>/run/lab-pause; done; {command}"""
    lab.sh(
        "rm -f /run/lab-{armed,pause}; mkfifo /run/lab-pause;"
        f"systemd-run -q -G -u lab-trigger --expand-environment=no --nice=-20 bash -c {shlex.quote(script)};"
        "until [ -e /run/lab-armed ]; do sleep 0.1; done"
    )


def main_pid(lab, unit):
    return int(lab.sh(f"systemctl show -P MainPID {unit}"))


def kill_on_first_change(lab, unit, files, resize):
    victim = main_pid(lab, unit)
    assert victim
    on_first_change(lab, files, f"kill -KILL {victim}")
    resize()
    lab.wait_for(f"systemd to start {unit} again", lambda: main_pid(lab, unit) not in (0, victim))


def swap_files(lab):
    return [f"{container['cgroup']}/memory.swap.max" for container in lab.show()["containers"].values()]


def test_resizes_converge_through_a_killed_daemon_runtime_and_api_server(lab):
    lab.create(pods.BURSTABLE, pods.SIDECAR)
    lab.start_daemon()
    kubelet, running = lab.kubelet_pid(), lab.container_ids()

    def wait_converged(cpus):
        expected.wait_resized(lab, cpus)
        expected.wait_container(lab, "sidecar/main", 256 << 20)

    with lab.record_node() as node:
        # Between kubepods and the Node, then between one container and the next.
        kill_on_first_change(lab, "hotplug", [f"{KUBEPODS}/cpuset.cpus"], lab.add_cpu)
        wait_converged(3)
        kill_on_first_change(lab, "hotplug", swap_files(lab), lambda: lab.add_memory(512))
        wait_converged(3)

        kill_on_first_change(lab, "containerd", swap_files(lab), lambda: lab.add_memory(512))
        wait_converged(3)
        assert node.capacity("cpu") == ["2", "3"]

    lab.add_memory(512)
    lab.stop_api()
    lab.add_cpu()
    lab.add_memory(512)
    expected.wait_kubepods(lab)
    expected.wait_container(lab)
    lab.start_api()
    wait_converged(4)

    assert (lab.kubelet_pid(), lab.container_ids()) == (kubelet, running)
    oracle.assert_matches_kubelet(lab)
