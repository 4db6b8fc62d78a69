"""The lab's guest as a machine: booting it, running commands in it, and plugging its hardware."""

import contextlib
import dataclasses
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tests.e2e.api import ApiError

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SCRIPT = HERE / "nodelab" / "nodelab"
RUN = Path(os.environ.get("NODELAB_DIR", "/var/tmp/nodelab")) / "run"
LIBVIRT_SOCKET = RUN / "libvirt/libvirt/libvirt-sock"
LIBVIRT_URI = f"qemu+unix:///session?socket={LIBVIRT_SOCKET}"
MIB = 1 << 20
GIB = 1 << 30


@dataclasses.dataclass(frozen=True)
class Variant:
    """What only a fresh boot can change."""

    k8s: str = "1.34.3"
    suite: str = "trixie"
    cgroup_driver: str = "systemd"
    runtime: str = "runc"
    cmdline: str = ""
    hypervisor: str = "qemu"

    @property
    def is_plain(self):
        """It boots with no room to grow."""
        return self.hypervisor in ("libvirt-plain", "proxmox")

    def environment(self):
        return {f"NODELAB_{key.upper()}": value for key, value in dataclasses.asdict(self).items()}


class Machine:
    def __init__(self, variant):
        self.variant = variant

    def nodelab(self, *args, check=True, stdin=b"", timeout=1200):
        """Runs the nodelab script; gives a CompletedProcess with text output."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [SCRIPT, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            timeout=timeout,
            env={**os.environ, **self.variant.environment(), "PATH": path},
        )
        done.stdout, done.stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if check and done.returncode:
            raise AssertionError(f"nodelab {args} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def run(self, command, *, check=True, stdin=b"", timeout=300):
        """Runs a shell command as root in the guest; gives a CompletedProcess."""
        return self.nodelab("ssh", command, check=check, stdin=stdin, timeout=timeout)

    def sh(self, command, **options):
        """Like `run`, but gives only what the command printed."""
        return self.run(command, **options).stdout.strip()

    def write(self, path, content):
        """Writes text or bytes to a file in the guest, atomically."""
        target, draft = shlex.quote(str(path)), shlex.quote(f"{path}.draft")
        directory = shlex.quote(str(Path(path).parent))
        self.run(f"mkdir -p {directory} && cat >{draft} && mv {draft} {target}", stdin=content)

    def show(self):
        """What the kernel enforces; nodelab/show.sh has the keys. Containers are named `pod/container`."""
        return json.loads(self.nodelab("show", timeout=120).stdout)

    def mem_total(self):
        return int(self.sh("read -r _ kib _ </proc/meminfo; echo $kib")) * 1024

    def journal(self, unit="hotplug", lines=60):
        """A unit's last lines since the lab was reset."""
        since = '--since "@$(</run/lab-reset)"'
        return self.sh(
            f"journalctl -b -u {unit} {since} -n {lines} -o short-precise --no-hostname", check=False
        )

    def wait_for(self, what, check, timeout=120, interval=0.3):
        """Polls until `check()` gives a true value, and returns it. A failed assertion means not yet."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while True:
            started = time.monotonic()
            try:
                if last := check():
                    return last
            except (AssertionError, ApiError, OSError) as error:
                last = error
            if time.monotonic() > deadline:
                raise AssertionError(f"waited {timeout} s for {what}; last saw: {last}")
            # A poll that runs in the guest must leave it time for the work being waited for.
            time.sleep(max(interval, min(time.monotonic() - started, 2)))

    def wait_equal(self, what, read, expected, timeout=120):
        __tracebackhide__ = True

        def check():
            seen = read()
            assert seen == expected, f"{seen!r}, not {expected!r}"
            return True

        self.wait_for(what, check, timeout)

    def set_priority(self, niceness):
        # QEMU has a session of its own, and against another session a plain `nice` counts for nothing.
        with contextlib.suppress(OSError):
            Path(f"/proc/{int((RUN / 'qemu.pid').read_text())}/autogroup").write_text(str(niceness))

    def qmp(self, command, **arguments):
        return json.loads(self.nodelab("qmp", command, json.dumps(arguments)).stdout)

    def plug_cpu(self):
        """Plugs a new CPU, leaves it offline, and gives its number. A boot has room for six."""
        number = int(self.nodelab("add-cpu").stdout.removeprefix("cpu"))
        self.wait_for("the CPU to arrive", lambda: self.sh(f"cat /sys/devices/system/cpu/cpu{number}/online"))
        return number

    def set_cpu(self, number, *, online):
        self.sh(f"echo {int(online)} >/sys/devices/system/cpu/cpu{number}/online")

    def spare_cpu(self):
        """The number of a CPU that is plugged but offline. QEMU cannot unplug one, so spares are reused."""
        spares = self.sh("grep -l 0 /sys/devices/system/cpu/cpu?/online", check=False).split()
        return int(Path(spares[0]).parent.name.removeprefix("cpu")) if spares else self.plug_cpu()

    def add_cpu(self):
        """Brings one more CPU online and gives its number."""
        number = self.spare_cpu()
        self.set_cpu(number, online=True)
        return number

    def add_memory(self, mib, *, numa_node=0, wait=True):
        """Plugs a movable DIMM and gives its id. NUMA node 1 does not exist until it gets one."""
        before = self.mem_total()
        dimm = self.nodelab("add-memory", mib, numa_node).stdout.strip()
        if wait:
            self.wait_equal("the DIMM to come online", self.mem_total, before + mib * MIB)
        return dimm

    def dimms(self):
        return [each["data"]["id"] for each in self.qmp("query-memory-devices") if each["type"] == "dimm"]

    def remove_memory(self, dimm, timeout=120):
        self.nodelab("remove", dimm)
        self.wait_for("the DIMM to leave", lambda: dimm not in self.dimms(), timeout)
        self.qmp("object-del", id=f"{dimm}-ram")

    def virtio_mem(self, mib, timeout=120):
        """Sets the size of the virtio-mem device, and waits until the guest has followed."""
        self.nodelab("virtio-mem", mib)
        self.wait_equal(
            "virtio-mem", lambda: self.qmp("qom-get", path="vmem", property="size"), mib * MIB, timeout
        )

    def balloon(self, mib, timeout=120):
        """Has the balloon take this much from the guest; 0 gives it all back."""
        plugged = sum(
            each["data"]["size"] for each in self.qmp("query-memory-devices") if each["type"] == "dimm"
        )
        left = 2 * GIB + plugged - mib * MIB
        self.qmp("balloon", value=left)
        self.wait_equal("the balloon", lambda: self.qmp("query-balloon")["actual"], left, timeout)

    def add_swap(self):
        """Switches on a 512 MiB swap file, /swap, and gives the new SwapTotal."""
        self.sh("fallocate -l 512M /swap && chmod 600 /swap && mkswap -q /swap && swapon /swap")
        return self.show()["swap"]

    def virsh(self, *words):
        return self.nodelab("virsh", *words).stdout.strip()

    def qemu_size(self):
        """The CPUs and the bytes that QEMU itself runs the guest with."""
        return len(self.qmp("query-cpus-fast")), sum(self.qmp("query-memory-size-summary").values())

    def unplug_all(self):
        if self.variant.hypervisor != "qemu":  # that would not know what the monitor had done
            assert self.qemu_size() == (2, 2 * GIB), "the machine is not as it booted"
            return
        self.balloon(0, timeout=40)
        for dimm in self.dimms():
            self.remove_memory(dimm, timeout=40)
        self.virtio_mem(0, timeout=40)
        for device in self.qmp("qom-list", path="/machine/peripheral"):
            if device["type"] == "child<virtio-blk-pci>":
                self.nodelab("remove", device["name"], check=False)
