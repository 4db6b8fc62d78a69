import pytest

from hotplug.host.balloon import balloon_gauge
from hotplug.host.sysroot import Sysroot

VIRTIO = "sys/bus/virtio/drivers/virtio_balloon/virtio3/features"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({VIRTIO: "0100"}, 7 * 4096),
        ({VIRTIO: "0110"}, 0),
        ({"sys/module/vmw_balloon/refcnt": "0"}, 0),
        ({"sys/bus/vmbus/drivers/hv_balloon/1eccfd72-4b41/id": "1"}, None),
        ({"sys/bus/vmbus/drivers/hv_balloon/bind": ""}, 0),
        ({"sys/devices/system/xen_memory/xen_memory0/target_kb": "1"}, None),
        ({"sys/devices/system/cmm/cmm0/loaned_kb": "64"}, 65536),
    ],
    ids=["virtio", "deflates on OOM", "VMware", "Hyper-V", "Hyper-V, unbound", "Xen", "POWER"],
)
def test_share_of_memtotal_by_driver(tmp_path, files, expected):
    for name, text in (files | {"proc/vmstat": "balloon_inflate 10\nballoon_deflate 3\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert balloon_gauge(Sysroot(tmp_path), page_size=4096)() == expected
