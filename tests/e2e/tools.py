"""What only a few tests need, installed when they first ask for it."""

import importlib.util
import os
import subprocess
import sys

import uv

LIBVIRT_PYTHON = "libvirt-python==12.8.0"


def apt_install(*packages):
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for words in (["update"], ["install", "-y", "--no-install-recommends", *packages]):
        subprocess.run(["apt-get", "-qq", *words], env=environment, check=True)


def need_libvirt():
    """It has no wheel, so it is not in the lock file, which must install with no compiler."""
    if not importlib.util.find_spec("libvirt"):
        apt_install("libvirt-dev", "pkg-config", "gcc")
        install = [uv.find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, LIBVIRT_PYTHON]
        subprocess.run(install, check=True)
        importlib.invalidate_caches()
