import select
from contextlib import closing

import pytest

from hotplug.devices.inotify import FolderEvents
from hotplug.host.sysroot import HostError


def test_a_new_file_wakes_once_and_a_lost_folder_is_an_error(tmp_path):
    with closing(FolderEvents(str(tmp_path))) as events:
        (tmp_path / "kubelet.sock").touch()
        assert select.select([events], [], [], 10)[0]
        events.drain()
        assert not select.select([events], [], [], 0)[0]
        (tmp_path / "kubelet.sock").unlink()
        tmp_path.rmdir()
        assert select.select([events], [], [], 10)[0]
        with pytest.raises(HostError, match="was deleted"):
            events.drain()
    with pytest.raises(HostError, match="cannot watch it: No such file"):
        FolderEvents(str(tmp_path))
