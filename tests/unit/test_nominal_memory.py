import pytest

from hotplug.cli.sysroot import open_sysroot
from hotplug.host.nominal import nominal_memory
from hotplug.model.idset import IdSet


@pytest.mark.parametrize(
    ("present", "block", "blocks", "offline", "expected"),
    [
        (2047, 128, 16, 0, 2048),
        (4096 - 150, 128, 32, 0, 4096),
        (4096 - 257, 128, 32, 2, 3840),
        (131072 - 300, 2048, 65, 0, 131072),
        (1000, None, 0, 0, 1000),
        (8576, 128, 66, 0, None),
    ],
    ids=[
        "small hole",
        "hole over a block",
        "offline blocks",
        "blocks span the PCI window",
        "no blocks",
        "mid-plug",
    ],
)
def test_firmware_holes_count_towards_the_nominal_size(tmp_path, present, block, blocks, offline, expected):
    """Sizes are in MiB."""
    memory = "sys/devices/system/memory"
    files = {".sysroot/page-size": "4096", "proc/zoneinfo": f"Node 0\n  present  {present * 256}\n"}
    files |= {f"{memory}/memory{n}/state": "offline" if n < offline else "online" for n in range(blocks)}
    files |= {f"{memory}/block_size_bytes": f"{block << 20:x}"} if block else {}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert nominal_memory(open_sysroot(tmp_path), IdSet.of(range(blocks))) == (expected and expected << 20)
