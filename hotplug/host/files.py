"""hotplug's settings file."""

import os
from collections.abc import Mapping

from msgspec import structs

from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.model.documents import parse_document
from hotplug.model.settings import Settings, merge_settings

SETTINGS_FILE = "/etc/hotplug/config.yaml"
HOST_PATHS = ("kubelet_config", "cri_endpoint")


def load_settings(
    sysroot: Sysroot, *, path: str | None, environment: Mapping[str, str], flags: Mapping[str, object]
) -> Settings:
    source, document = path or sysroot.path(SETTINGS_FILE), {}
    if path or os.path.lexists(sysroot.link_path(SETTINGS_FILE)):
        document = parse_document(read_user_file(source, cure="Check --config."), source=source)
    settings = merge_settings(document=document, source=source, environment=environment, flags=flags)
    return _on_the_host(sysroot, settings) if settings.pod else settings


def _on_the_host(sysroot: Sysroot, settings: Settings) -> Settings:
    """Whoever writes a pod's settings knows the node's paths, not where the pod has them mounted."""
    given = {name: path for name in HOST_PATHS if (path := getattr(settings, name))}
    return structs.replace(settings, **{k: sysroot.path(v.removeprefix("unix://")) for k, v in given.items()})
