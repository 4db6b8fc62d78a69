"""hotplug's settings file."""

import os
from collections.abc import Mapping

from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.model.documents import parse_document
from hotplug.model.settings import Settings, merge_settings

SETTINGS_FILE = "/etc/hotplug/config.yaml"


def load_settings(
    sysroot: Sysroot, *, path: str | None, environment: Mapping[str, str], flags: Mapping[str, object]
) -> Settings:
    source, document = path or sysroot.path(SETTINGS_FILE), {}
    if path or os.path.lexists(source):
        document = parse_document(read_user_file(source, cure="Check --config."), source=source)
    return merge_settings(document=document, source=source, environment=environment, flags=flags)
