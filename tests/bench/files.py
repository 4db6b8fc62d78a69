"""What the worst files cost: each shape at the limits, and at the largest size that is read at all."""

import json
import subprocess
import tempfile
from pathlib import Path

from hotplug.model.documents import LARGE, MAX_BYTES, SMALL
from tests.bench.results import Series, at_most

# In a process of its own, as a peak never falls. An ordinary file goes first, to fill the caches.
_PROBE = """
import json, os, re, sys, time
from hotplug.cluster.kubeconfig import read_context
from hotplug.devices.rules import load_rules
from hotplug.host.cap import read_cap
from hotplug.host.files import load_settings
from hotplug.host.sysroot import Sysroot
from hotplug.kubelet.config import load_config
from hotplug.model.errors import InputError
from hotplug.model.text import printable

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

root = Sysroot("/")
for path in sys.argv[2:]:
    before, began = peak(), time.process_time()
    try:
        eval(sys.argv[1])
    except InputError as error:
        printable(error)
print(json.dumps([peak() - before, time.process_time() - began]))
"""
_READERS = {
    "cap.yaml": ("read_cap(root, path)", "memory", SMALL),
    "config.yaml": ("load_settings(root, path=path, environment={}, flags={})", "debounce", SMALL),
    "devices.yaml": ("load_rules(root, path)", "devices", SMALL),
    "kubelet configuration": ("load_config(root, [], main_file=path)", "reservedSystemCPUs", SMALL),
    "kubeconfig": ("read_context([path], None)", "preferences", LARGE),
}


def shapes(field, limits):
    most = MAX_BYTES - 100
    for item, values in (("1", 1), ("{}", 1), ("{a: {}}", 3), ("[" * 45 + "]" * 45, 45), ("*a", 1)):
        for count in ((limits.values - 9) // values, most // (len(item) + 1)):
            yield f"{field}: [&a a,{f'{item},' * count}]"
    for count in (limits.values // 2 - 9, most // 20):
        yield "".join(f"k{n}: &a{n} {{}}\n" for n in range(count))
        yield json.dumps({field: [{}] * count * 2})
    for size in (limits.characters - 100, most):
        # One wide character makes Python store every other in four bytes.
        for text in ("1s" * (size // 2), "1," * (size // 2), "😀" + "x" * size):
            yield f"{field}: {text}"
            yield json.dumps({field: text}, ensure_ascii=False)
            yield f"? {text}\n: 1"
    yield f'{{"{field}": [{("[" * 45 + "]" * 45 + ",") * 700} 1]}}'
    yield f"a0: &a0 {'x' * 1000}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    yield from ("[" * most, "- " * (most // 2), "---\n" * (most // 4), "\n" * most + "]")


def measure(programs):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        ordinary, worst = Path(folder, "ordinary"), Path(folder, "worst")
        ordinary.write_text("version: 1\n")
        for name, (reader, field, limits) in _READERS.items():
            costs = []
            for text in shapes(field, limits):
                worst.write_text(text + "\n")
                command = [programs / "python", "-P", "-c", _PROBE, reader, ordinary, worst]
                costs.append(json.loads(subprocess.check_output(command)))
            memory, seconds = zip(*costs, strict=True)
            rows += [
                at_most(8, Series(f"Memory for a hostile {name}", list(memory), "MiB"), "an ordinary file"),
                at_most(1000, Series.of_seconds(f"CPU time for a hostile {name}", seconds)),
            ]
    return rows
